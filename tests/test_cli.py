import inspect
import io
import re
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import causal_sc as csc
from causal_sc import _files, _streams, _tables, cli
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
    assert _tables.read_targets(Path("table.csv")) == {"drug, high": ["NA", "007"], "heat": [""]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"source,target\nA,B,C", "line 2: more cells"),
        (b"source,gene\nA,B", r"\['gene'\] but not \['target'\]"),
        (b"source,target,weight\nA,B,1\nA,C,high", "line 3: weight is 'high'"),
        (b"source,target,Target\nA,B,C", "more than one column 'target'"),
        (b"source,target\nA,", "nothing in the column 'target'"),
        ("source\nA".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(content, message):
    Path("table.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        _tables.read_prior(Path("table.csv"), for_geass=True)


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


def test_every_argument_and_table_is_offered():
    (commands,) = cli._parser()._subparsers._group_actions
    offered = {name: {action.dest for action in parser._actions} for name, parser in commands.choices.items()}
    assert set(cli.TABLES) == set(csc.get.__all__) - {"graph"}
    functions = [
        ("geass", csc.tl.geass),
        ("nodags", csc.tl.nodags),
        *(("get", getattr(csc.get, t)) for t in cli.TABLES),
    ]
    for command, function in functions:
        assert set(inspect.signature(function).parameters) - offered[command] <= {"adata", "copy"}, function


def test_geass_takes_several_priors_and_its_tables_can_be_written(plain_tissue, capsys):
    adata, genes = plain_tissue.copy(), plain_tissue.var_names
    adata.write_h5ad("in.h5ad")
    sets = pd.DataFrame({"source": genes[0], "target": genes[3:7], "weight": [0.5, -1.5, 1, 2], "note": "x"})
    ligands = pd.DataFrame({"ligand": genes[:2], "receptor": genes[8:10]})
    sets.to_csv("sets.csv", sep=";", decimal=",")
    ligands.to_csv("ligands.tsv", sep="\t")
    options = "--prior sets.csv --prior ligands.tsv --stages moments --cell-type-key cell_type --sample-key sample"
    assert main(["geass", "in.h5ad", "-o", "out.zarr", *options.split()]) == 0
    csc.tl.geass(adata, prior=[sets, ligands], stages="moments", cell_type_key="cell_type", sample_key="sample")
    assert main(["get", "target-sets", "out.zarr", "-o", "found.tsv"]) == 0
    found, expected = pd.read_csv("found.tsv", sep="\t"), csc.get.target_sets(adata)
    assert found["receptors"].tolist() == expected["receptors"].tolist() != []
    np.testing.assert_allclose(found["weight"], expected["weight"], rtol=1e-6)

    capsys.readouterr()
    assert main(["get", "strength", "out.zarr", "--source", genes[0], "--target", genes[3]]) == 0
    strength = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="cell")["strength"]
    np.testing.assert_allclose(strength, csc.get.strength(adata, genes[0], genes[3]), rtol=1e-6)
    for arguments, message in [("response", "needs --source and --target"), ("edges --fate A", "takes no --fate")]:
        assert main(["get", *arguments.split(), "out.zarr"]) == 1
        assert message in capsys.readouterr().err


def test_an_embedding_is_read_with_its_genes_as_the_index():
    Path("table.csv").write_text("Gene;pc 1;pc 2;id\nA;0,5;\N{MINUS SIGN}1;ENSG1\nNA;2;1e-1\n", "utf-8")
    assert _tables.read_annotations(Path("table.csv")).T.to_dict("list") == {"A": [0.5, -1], "NA": [2, 0.1]}


def test_a_gene_set_is_one_whatever_space_its_name_has():
    Path("table.csv").write_text("source,target\nIFN response,A\nIFN\N{NO-BREAK SPACE}response,B\n", "utf-8")
    assert _tables.read_annotations(Path("table.csv"))["source"].tolist() == ["IFN response"] * 2


@pytest.mark.parametrize("suffixes", ["h5ad h5ad", "h5ad zarr", "zarr h5ad", "zarr zarr"])
def test_matrices_reach_the_output_without_being_held(suffixes, monkeypatch):
    monkeypatch.setattr(_streams, "COPY_VALUES", 2**13)
    monkeypatch.setattr(_streams, "IN_MEMORY_VALUES", 0)
    x = np.random.default_rng(0).poisson(3, (2000, 1000)).astype(np.float32)
    adata = ad.AnnData(sparse.csr_matrix(x), layers={"dense": x})
    adata.raw = ad.AnnData(sparse.csc_matrix(x[:, :3]), var=pd.DataFrame({"symbol": list("abc")}, list("ABC")))
    source, output = (Path(f"{name}.{suffix}") for name, suffix in zip(("in", "out"), suffixes.split(), strict=True))
    _streams.write(adata, source)
    tracemalloc.start()
    with _streams.opened(source) as (backed, store):
        backed.obs["new"] = 1
        _streams.write(backed, output, store)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes
    read = (ad.read_zarr if output.is_dir() else ad.read_h5ad)(output)
    for found, expected in [(read.X.toarray(), x), (read.layers["dense"], x), (read.raw.X.toarray(), x[:, :3])]:
        np.testing.assert_array_equal(found, expected)
    assert (read.raw.var["symbol"].tolist(), read.obs["new"].sum()) == (list("abc"), 2000)
