"""Finding genes by the names that people type."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from .slots import examples

if TYPE_CHECKING:
    from collections.abc import Iterable


class GeneNames:
    """Looks up genes by name, then by symbol, then by either in any letter case."""

    def __init__(self, genes: Iterable[Any], symbols: Iterable[Any] | None = None) -> None:
        self.genes = [str(gene) for gene in genes]
        self._known = set(self.genes)
        self._exact: dict[str, set[str]] = defaultdict(set)
        self._folded: dict[str, set[str]] = defaultdict(set)
        for spellings in [self.genes] if symbols is None else [self.genes, symbols]:
            for gene, spelling in zip(self.genes, spellings, strict=True):
                if isinstance(spelling, str) and (text := spelling.strip()) not in {"", "nan"}:
                    self._exact[text].add(gene)
                    self._folded[text.casefold()].add(gene)

    def __contains__(self, text: str) -> bool:
        return text in self._known

    @property
    def spellings(self) -> list[str]:
        """Every name and symbol, case-folded."""
        return list(self._folded)

    def matches(self, text: str, *, any_case: bool = True) -> list[str]:
        """List every gene that ``text`` could mean."""
        if text in self._known:
            return [text]
        if text in self._exact or not any_case:
            return sorted(self._exact.get(text, ()))
        return sorted(self._folded.get(text.casefold(), ()))

    def find(self, text: str, *, any_case: bool = True) -> str | None:
        """Give the one gene that ``text`` means, or None."""
        found = self.matches(text, any_case=any_case)
        if len(found) > 1:
            raise ValueError(f"{text!r} could be any of the genes {examples(found)}. Use one of those names instead.")
        return found[0] if found else None
