"""How a fit ends: with its slots written, and a few lines on what happened."""

from __future__ import annotations

import logging
import sys
from typing import TYPE_CHECKING

from causal_sc._results import Slots, write
from causal_sc.get import summary

if TYPE_CHECKING:
    from anndata import AnnData

logger = logging.getLogger("causal_sc")


def store_and_report(adata: AnnData, slots: Slots, key: str, *, copy: bool) -> AnnData | None:
    """Write a result and log its summary. Where logging was never set up, the summary goes to standard error."""
    result = write(adata, slots, copy=copy)
    text = summary(adata if result is None else result, key)
    if logger.hasHandlers():
        logger.info("%s", text)
    elif logger.level <= logging.INFO:
        print(text, file=sys.stderr)
    return result
