import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from causal_sc._inputs.labels import parse_perturbations, read_labels

GENES = ["A", "B", "AR", "HLA-A", "NKX2-1", "RP11-782C8.1", "SAT1", "ACE2", "IFNGR1", "Y_RNA", "CTRL", "WT1", "Jak2"]
CONTROLS = [
    "control", "ctrl", "NT", "non-targeting", "Non-Targeting-1", "NO_SITE_694", "ONE_NON-GENE_SITE_177", "NegCtrl0",
    "NTg5", "sgNT", "Negative control", "non-targeting_00042",
]  # fmt: skip


def read(labels, genes=GENES, var=None, **options):
    adata = ad.AnnData(np.zeros((len(labels), len(genes))))
    adata.var_names = genes
    adata.obs["p"], adata.var["symbol"] = labels, var
    return read_labels(adata, "p", **options)


def meanings(labels, **options):
    found = read(labels, **options)
    return [found.names[group] if group >= 0 else None for group in found.group]


@pytest.mark.parametrize(
    ("label", "meaning"),
    [
        *[(gene, gene) for gene in GENES],
        *[(control, "control") for control in CONTROLS],
        *[(label, None) for label in [np.nan, None, "", "  ", "nan", "negative", "Multiple"]],
        *[(label, "A+B") for label in ["A+B", "B,A", "A|B", "B_A", "b + a", "A_1|B_2", "A_1_B_2", "A+B+A", "A;B"]],
        ("A+ctrl", "A"),
        ("ctrl+ctrl", "control"),
        ("A_NO_SITE_694", "A"),
        ("SAT1_NegCtrl0__SAT1_NegCtrl0", "SAT1"),
        ("SAT1_2", "SAT1"),
        ("ACE2-1", "ACE2"),
        ("IFNGR1g2", "IFNGR1"),
        ("sgSAT1_3", "SAT1"),
        ("SAT1-KO", "SAT1"),
        ("NKX2-1-2", "NKX2-1"),
        ("Y_RNA_HLA-A", "HLA-A+Y_RNA"),
        (" JAK2 ", "Jak2"),
        ("MYC", "MYC"),
        ("MYC_2", "MYC"),
        ("MYC+A", "A+MYC"),
        ("NKX2-5", "NKX2-5"),
        ("ARG1", "ARG1"),
        ("Arg1", "Arg1"),
        ("A-AS1", "A-AS1"),
        ("ACE2_inhibitor", "ACE2"),
        ("ACE2_MYC", "ACE2+MYC"),
        ("MYC_NegCtrl0", "MYC"),
        ("ACE2-AS1", "ACE2-AS1"),
        ("MT-AR", "MT-AR"),
        ("ACE2orf7", "ACE2orf7"),
        ("positive control", "positive control"),
        ("imatinib_DMSO", "imatinib_DMSO"),
        ("Negative_1", "control"),
    ],
)
def test_what_a_label_means(label, meaning):
    assert meanings([label, "B", "control"])[0] == meaning


def spelled(gene):
    case = st.sampled_from([str, str.lower, str.upper])
    return st.builds(lambda f, guide: f(gene) + guide, case, st.sampled_from(["", "_1", "-12", "_sg3"]))


@given(
    st.sets(st.sampled_from([gene for gene in GENES if gene != "CTRL"]), min_size=1, max_size=4),
    st.lists(st.sampled_from(CONTROLS), max_size=1),
    st.sampled_from(["+", ",", "|", "_", " + ", ", "]),
    st.data(),
)
def test_any_spelling_and_order_gives_the_same_targets(genes, controls, separator, data):
    parts = [data.draw(spelled(gene)) for gene in sorted(genes)] + controls
    label = f" {separator.join(data.draw(st.permutations(parts)))} "
    assert parse_perturbations([label], GENES) == [tuple(sorted(genes))]
    assert meanings([label, "NT"]) == ["+".join(sorted(genes)), "control"]


@given(st.text("XZQ019-_.+| ", max_size=8))
def test_an_unknown_label_is_never_a_control_or_a_measured_gene(label):
    found = read([label, "B"])
    assert found.group[0] != 0
    assert found.group[0] == -1 or not set(found.targets[found.group[0]]) & set(GENES)


@given(st.permutations(["A", "b", "A+B", "myc", "MYC", "MYC_A", "NT", "nan"]))
def test_the_order_of_cells_changes_nothing(labels):
    assert read(labels).names == ["control", "A", "A+B", "A+MYC", "B", "MYC"]


@pytest.mark.parametrize("style", ["g", "-", "_"])
def test_guides_of_unmeasured_targets_merge_in_the_style_of_the_screen(style):
    stems = ["Jak2", "Jak2", "Cav1", "Cav1", "Arg1", "Myc"]
    assert meanings([f"{stem}{style}{k}" for k, stem in enumerate(stems)]) == stems


@pytest.mark.parametrize(
    ("style", "control"),
    [
        ("{0}_pDS35{1}", "63(mod)_pBA580"),
        ("{0}_only_pMJ14{1}", "3x_neg_ctrl_pMJ144-1"),
        ("{0}_pBA5{1}", "Gal4-4(mod)_pBA582"),
        ("p_sg{0}_{1}", "p_INTERGENIC393453"),
        ("m_{0}_{1}", "m_MouseNTC_100_A_67005"),
        ("744{1}_{0}_P1P2_ENSG0000010031{1}", "10755_non-targeting_non-targeting_non-targeting"),
        ("{0}_+_5371543{1}.23-P1P2|{0}_-_5371535{1}.23-P1P2", "non-targeting_00035|non-targeting_03439"),
        ("{0}_P1P2_A|{0}_P1P2_B", "non-targeting_00035|non-targeting_03439"),
        ("{0}_NegCtrl0__{0}_NegCtrl0", "NegCtrl10_NegCtrl0__NegCtrl10_NegCtrl0"),
        ("{0} NP", "NT"),
        ("{0}KO", "WT"),
        ("sg{0}_{1}n2", "sgNT_1n2"),
        ("sh{0}.{1}", "shControl.1"),
        ("{0}-sgA", "NTC-sgA"),
        ("{0}-TSS{1}", "NTC-TSS1"),
        ("CRISPRi-{0}-{1}", "CRISPRi-NTC-1"),
        ("Brunello:{0}:GATTACAGATTACA", "Brunello:Non-Targeting Control:CCCCGGGGAAAATT"),
        ("{0} (guide {1})", "safe-harbor (guide 2)"),
    ],
)
@pytest.mark.parametrize("plain", [[], ["WT1"]], ids=["alone", "beside a plain label"])
def test_names_are_found_in_any_style_of_label(style, control, plain):
    targets = ["SAT1", "HLA-A", "NKX2-1", "Jak2", "ACE2", "MYC", "MYC", "NKX2-5"]
    labels = [style.format(target, guide) for guide, target in enumerate(targets)]
    assert meanings([*labels, control, *plain]) == [*targets, "control", *plain]


def test_combinations_in_a_library_style():
    labels = ["SAT1_pMJ1", "ACE2_pMJ2", "PERK_pMJ3", "SAT1_ACE2_pMJ4", "SAT1_PERK_pMJ5", "*"]
    assert meanings(labels) == ["SAT1", "ACE2", "PERK", "ACE2+SAT1", "PERK+SAT1", None]


def test_mixscape_classes_are_one_perturbation():
    assert meanings(["SAT1 KO", "SAT1 NP", "MYC KO", "MYC NP", "NT"]) == ["SAT1", "SAT1", "MYC", "MYC", "control"]


def test_a_guide_in_the_matrix_is_not_the_target_of_its_label():
    adata = ad.AnnData(np.zeros((2, 4)), {"p": ["SAT1-1", "Non_Target-1"]})
    adata.var_names = ["SAT1", "ACE2", "SAT1-1", "Non_Target-1"]
    adata.var["feature_types"] = ["Gene Expression"] * 2 + ["CRISPR Guide Capture"] * 2
    assert read_labels(adata, "p").names == ["control", "SAT1"]


@pytest.mark.parametrize(
    ("labels", "options", "message", "remedy", "expected"),
    [
        (["A", "Negative"], {}, "control='Negative'", {"control": "Negative"}, ["A", "control"]),
        (["A", "None"], {}, "'None': 'unassigned'", {"targets": {"None": "unassigned"}}, ["A", None]),
        (["drug"], {"targets": {"drug": "STA1"}}, "mean 'SAT1'", {"targets": {"drug": "SAT1"}}, ["SAT1"]),
        (["B", "x"], {"targets": {"x": "SAT2"}}, "'SAT2': ..", {"targets": {"x": "SAT2", "SAT2": []}}, ["B", "SAT2"]),
        (
            ["B", "XSAT1X", "XACE2X", "XIFNGR1X"], {}, "3 of 4 labels",
            {"targets": {"XSAT1X": "SAT1", "XACE2X": "ACE2", "XIFNGR1X": []}}, ["B", "SAT1", "ACE2", "XIFNGR1X"],
        ),
        (["B", "guide_1", "guide_2", "guide_3"], {}, "cannot be read", {"targets": {"guide": "A"}}, ["B", *"AAA"]),
        (
            ["A", "MYC", "JUN"], {"genes": ["A", "E2", "E3"], "var": ["A", "MYC", "JUN"]}, "gene_symbols='symbol'",
            {"gene_symbols": "symbol"}, ["A", "E2", "E3"],
        ),
    ],
)  # fmt: skip
def test_a_doubtful_reading_is_refused_and_the_remedy_works(labels, options, message, remedy, expected, caplog):
    with pytest.raises(ValueError, match=message):
        read(labels, **options)
    assert meanings(labels, **options | remedy) == expected
    assert not caplog.records


def test_negative_beside_doublets_is_unassigned():
    assert meanings(["A", "Negative", "Doublet"]) == ["A", None, None]


def test_every_class_is_counted():
    report = read(["A", "A", "MYC", "NT", "ctrl", "", None]).report
    counts = [report[f"n_{name}"] for name in ["perturbed_cells", "control_cells", "unassigned_cells"]]
    assert counts == [3, 2, 2]
    assert report["n_cells_with_unmeasured_target"] == 1
    assert list(report["unmeasured_targets"]) == ["MYC"]


@pytest.mark.parametrize("dtype", ["category", "string", "object"])
def test_any_column_type(dtype):
    assert meanings(pd.array(["A", None, "NT"], dtype=dtype)) == ["A", None, "control"]


def test_numbers_as_labels():
    assert meanings([1.0, np.nan, -1.0], genes=["0", "1"], control=-1) == ["1", None, "control"]


def test_a_screen_may_lack_controls():
    found = read(["B", "A"])
    assert (found.group.tolist(), found.targets) == ([2, 1], [(), ("A",), ("B",)])


@pytest.mark.parametrize("control", ["", "AAVS1", "CTRL"])
def test_an_explicit_control(control):
    assert meanings([control, "A", "NT", None], control=control) == ["control", "A", "control", None]


def test_symbols_beside_identifiers():
    options = {"genes": ["E1", "E2", "E3", "E4"], "var": ["A", "B", "B", None], "gene_symbols": "symbol"}
    assert meanings(["a_1", "E2+A", "nan"], **options) == ["E1", "E1+E2", None]
    with pytest.raises(ValueError, match="'B' could be any of the genes 'E2', 'E3'"):
        read(["B"], **options)


def test_an_explicit_mapping():
    targets = {"drug 1/high": ["b", "A"], "Drug2": "SAT1", "PBS": "control", "heat": []}
    labels = ["drug 1/high", "drug2", "PBS", "heat", "drug2+A", "B"]
    assert meanings(labels, targets=targets) == ["A+B", "SAT1", "control", "heat", "A+SAT1", "B"]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["NT", "ctrl", None], {}, "only controls.*Labels: 'NT'.*Genes: 'A'"),
        (["imatinib", "NT"], {}, "No label names a measured gene.*'imatinib'.*Genes: 'A'.*targets="),
        (["A", "NT"], {"control": "safe"}, "no cell has 'safe'"),
        (["A", "NT"], {"control": ""}, "no cell has ''"),
        (["A", "NT"], {"control": "N"}, "no cell has 'N'"),
        (["A", "CTRL"], {}, "both a gene and a name for controls"),
        (["A", "NT"], {"targets": {"drug": "A"}}, "targets maps 'drug'"),
        (["A_KO", "A_OE"], {}, "opposite directions"),
        (["A", "NT"], {"targets": ["A"]}, "maps each label"),
    ],
)
def test_bad_input_names_its_cause(labels, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read(labels, **options)


def test_prediction_knows_only_the_model():
    assert parse_perturbations("myc+A", GENES, others=["MYC"]) == [("A", "MYC")]
    for label in ["A+TP53", "nan"]:
        with pytest.raises(ValueError, match="is not in the model"):
            parse_perturbations([label], GENES)
