import re
import signal
import subprocess
import sys
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest

import causal_sc as csc
from causal_sc import _files
from causal_sc.cli import main

NODAGS = ["nodags", "screen.h5ad", "--perturbation-key", "perturbation"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_screen(plain_screen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain_screen.copy().write_h5ad("screen.h5ad")


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_geass_from_zarr_gives_the_result_of_the_tool_with_names_as_text(plain_tissue):
    adata = plain_tissue.copy()
    adata.var_names = [f"{'=+@-'[j % 4]}$G_{j}$" for j in range(adata.n_vars)]
    adata.write_zarr("in.zarr")
    command = "geass in.zarr -o new/out.h5ad --covariates cell_type,condition --sample-key sample --seed 3"
    assert main([*command.split(), "--edges", "edges.tsv", "--figure", "figure.png"]) == 0
    csc.tl.geass(adata, covariates=["cell_type", "condition"], sample_key="sample", rng=3)
    np.testing.assert_array_equal(ad.read_h5ad("new/out.h5ad").varp["geass"].toarray(), adata.varp["geass"].toarray())
    table, edges = pd.read_csv("edges.tsv", sep="\t"), csc.get.edges(adata, "geass")
    assert len(table) > 0
    assert table["source"].tolist() == [f"'{name}" for name in edges["source"]]
    np.testing.assert_allclose(table["weight"], edges["weight"], rtol=1e-6)
    assert Path("figure.png").read_bytes().startswith(b"\x89PNG")


def test_nodags_reads_tables_and_replaces_an_earlier_store(plain_screen):
    drugs = plain_screen.copy()
    drugs.obs["perturbation"] = [f"anti {label}" for label in plain_screen.obs["perturbation"]]
    drugs.write_h5ad("screen.h5ad")
    drugs.write_zarr("out.zarr")
    regulators = plain_screen.var_names[:10].tolist()
    Path("prior.csv").write_text("\n".join(["source", *regulators]))
    Path("targets.csv").write_text("\n".join(["label,target", *(f"anti {g},{g}" for g in plain_screen.var_names)]))
    extra = ["--prior", "prior.csv", "--targets", "targets.csv", "--control", "anti control", "--key-added", "net"]
    assert main([*NODAGS, "-o", "out.zarr", *extra]) == 0
    expected = csc.tl.nodags(plain_screen, perturbation_key="perturbation", prior=regulators, copy=True).varp["nodags"]
    assert expected.nnz > 0
    np.testing.assert_array_equal(ad.read_zarr("out.zarr").varp["net"].toarray(), expected.toarray())
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("geass absent.h5ad -o out.h5ad", "absent.h5ad does not exist"),
        ("geass table.csv -o out.h5ad", "cannot be read as an AnnData"),
        ("geass notes.zarr -o out.h5ad", "cannot be read as an AnnData"),
        ("geass screen.h5ad -o screen.h5ad", "graph: no matrix 'spatial_connectivities'"),
        ("geass screen.h5ad -o out.loom", "must end in .h5ad or .zarr"),
        ("geass screen.h5ad -o notes.zarr", "folder with other files"),
        ("geass screen.h5ad -o out.zarr --edges out.zarr/edges.csv", "inside another output"),
        ("nodags screen.h5ad -o out.h5ad --perturbation-key guide", "no column 'guide'"),
        ("nodags screen.h5ad -o out.h5ad --perturbation-key p --prior table.csv", "header line that names 'source'"),
        ("nodags screen.h5ad -o out.h5ad --perturbation-key p --prior table.csv --edges table.csv", "would overwrite"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(arguments, message, capsys):
    Path("table.csv").write_text("a,b")
    Path("notes.zarr").mkdir()
    Path("notes.zarr/thesis.txt").write_text("precious")
    before = everything()
    assert main(arguments.split()) == 1
    assert re.fullmatch(f"causal-sc: error: .*{message}.*\n", capsys.readouterr().err)
    assert everything() == before


def test_a_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["geass", "screen.h5ad"])
    assert re.fullmatch("causal-sc: error: .*--output.*\n", capsys.readouterr().err)


def test_a_job_stopped_while_writing_keeps_the_earlier_outputs(monkeypatch):
    def stopped(_, path):
        Path(path).write_text("half")
        signal.raise_signal(signal.SIGTERM)

    Path("edges.csv").write_text("earlier")
    before = everything()
    monkeypatch.setattr(ad.AnnData, "write_h5ad", stopped)
    assert main([*NODAGS, "-o", "screen.h5ad", "--edges", "edges.csv"]) == 130
    assert everything() == before


def test_ctrl_c_during_the_imports_prints_one_line():
    program = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == "numpy" and signal.raise_signal(signal.SIGINT))
from causal_sc.cli import main
sys.exit(main(["demo"]))
"""
    root = Path(csc.__file__).parents[1]
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=root, check=False)
    assert (ended.returncode, ended.stderr) == (130, "causal-sc: interrupted\n")


def test_a_spatialdata_store_names_its_table_which_can_then_be_passed(plain_screen, capsys):
    plain_screen.copy().write_zarr("s.zarr/tables/cells")
    assert main(["nodags", "s.zarr", "-o", "out.h5ad"]) == 1
    assert f"SpatialData store. Pass the table with the genes: {Path('s.zarr/tables/cells')}" in capsys.readouterr().err
    options = ["--depth-key", "total_counts", "--no-check-smoothing"]
    assert main(["nodags", "s.zarr/tables/cells", "-o", "out.h5ad", *options]) == 0


def test_a_store_that_cannot_be_replaced_is_put_back(plain_screen):
    plain_screen.copy().write_zarr("out.zarr")
    before = everything()
    with pytest.raises(FileNotFoundError), _files.staged({"output": Path("out.zarr")}):
        pass  # no draft is written
    assert everything() == before


@pytest.mark.parametrize(
    "text",
    [
        'label,target\n"drug, high",NA\nheat,\n"drug, high",007\n',
        "\ufeffTarget ; Label;note\r\nNA; drug, high ;x\r\n;;\r\n;heat\r\n007;Drug, High\r\n",
        "Targets of the drugs\n\n\tlabel\ttarget\n0\tdrug, high\tNA\n1\theat\n2\tdrug, high\t007",
    ],
)
def test_a_table_as_spreadsheets_save_it(text):
    Path("table.csv").write_bytes(text.encode())
    assert _files.read_targets(Path("table.csv")) == {"drug, high": ["NA", "007"], "heat": [""]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"source,target\nA,B,C", "line 2: more cells"),
        (b"source,gene\nA,B", r"\['gene'\] but not \['target'\]"),
        ("source\nA".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(content, message):
    Path("table.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        _files.read_table(Path("table.csv"), ["source"], ["target"])


def test_the_demo_finds_the_truth_and_writes_its_files(capsys):
    assert main(["demo"]) == 0
    scores = re.findall(r"Found (\d+) of (\d+) true edges, and (\d+) false", capsys.readouterr().out)
    for method, (found, true, false) in zip(["geass", "nodags"], np.array(scores, int), strict=True):
        adata = ad.read_h5ad(f"causal_sc_demo/{method}.h5ad")
        assert found == adata.varp[method].multiply(adata.varp["truth"]).count_nonzero() > true / 3
        assert false <= found / 4
        assert Path(f"causal_sc_demo/{method}.png").stat().st_size > 0


@pytest.mark.parametrize("stray", ["images/dapi/zarr.json", "notes.txt", "uns/notes.txt", "obsm/photos/0"])
def test_a_store_that_holds_more_than_an_anndata_is_never_replaced(plain_screen, stray, capsys):
    plain_screen.copy().write_zarr("out.zarr")
    Path("out.zarr", stray).parent.mkdir(parents=True, exist_ok=True)
    Path("out.zarr", stray).write_text("precious")
    before = everything()
    assert main([*NODAGS, "-o", "out.zarr"]) == 1
    assert "only an AnnData may be replaced" in capsys.readouterr().err
    assert everything() == before


@pytest.mark.parametrize("hdf5", [False, True])
def test_a_file_that_is_no_anndata_is_never_replaced(hdf5, capsys):
    Path("out.h5ad").write_text("precious")
    if hdf5:
        Path("out.h5ad").write_bytes(Path("screen.h5ad").read_bytes())
        with h5py.File("out.h5ad", "a") as file:
            file.create_group("mod")
    before = everything()
    assert main([*NODAGS, "-o", "out.h5ad"]) == 1
    assert "other than an AnnData" in capsys.readouterr().err
    assert everything() == before


def test_geass_takes_regulators_and_fates():
    adata = csc.datasets.trajectory(n_cells=400, n_genes=20, n_cascade=6)
    adata.write_h5ad("cells.h5ad")
    pd.DataFrame({"source": adata.var_names[:5]}).to_csv("factors.csv", index=False)
    command = "geass cells.h5ad -o out.h5ad --graph velocity_graph --prior factors.csv --cell-type-key clusters"
    assert main([*command.split(), "--fates", "late A", "late B"]) == 0
    drivers = csc.get.drivers(ad.read_h5ad("out.h5ad"))
    assert set(zip(drivers["gene"], drivers["fate"], strict=True)) == {
        (gene, fate) for gene in adata.var_names[:5] for fate in ("late A", "late B")
    }
