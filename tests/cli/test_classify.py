import json
import shlex
import sys

import numpy as np
import polars as pl
import pytest

from claimsift.cli.app import main

SAMPLE_NAMES = [f"S{index}" for index in range(30)]
CLASS_LABELS = ["tumour"] * 15 + ["normal"] * 15
GENES = [f"G{index}" for index in range(40)]


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Tumours express G0 to G19; S2 is a tumour labelled as normal."""
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=(30, 40))
    values[:15, :20] += 4
    frame = pl.DataFrame(values.round(2), GENES, orient="row").select(
        pl.Series("sample", SAMPLE_NAMES), pl.all(), pl.Series("kind", CLASS_LABELS)
    )
    frame[2, "kind"] = "normal"
    frame.write_csv("table.csv")
    frame.select("sample", "kind").reverse().write_csv("labels.csv")
    return frame


@pytest.fixture
def transposed_table(table):
    frame = table.drop("kind").transpose(
        include_header=True, header_name="gene", column_names="sample"
    )
    frame.write_csv("transposed.tsv", separator="\t")
    return frame


@pytest.fixture
def run_classify(table, monkeypatch, capfd):
    def run_classify(command_line, exit_code=0):
        monkeypatch.setattr(sys, "argv", ["claimsift", "classify", *shlex.split(command_line)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capfd.readouterr()
        assert exit_info.value.code == exit_code, stderr
        return stderr if exit_code else json.loads(stdout) if "--json" in command_line else stdout

    return run_classify


@pytest.fixture
def training_report(run_classify):
    return run_classify("train table.csv --label kind --json")


def test_train_reports_mislabeled_sample_and_informative_genes(training_report):
    assert [(row["sample"], row["looks_like"]) for row in training_report["probably_wrong"]] == [
        ("S2", "tumour")
    ]
    assert set(list(training_report["influential_columns"])[:6]) <= set(GENES[:20])


def test_predict_writes_classes_and_probabilities(run_classify, training_report):
    result = pl.read_csv(run_classify("predict table.csv").encode())
    assert result.columns == ["sample", "predicted", "p(normal)", "p(tumour)"]
    assert result["sample"].to_list() == SAMPLE_NAMES
    assert result["predicted"].to_list()[3:] == CLASS_LABELS[3:]
    run_classify("predict table.csv --out result.xlsx")
    assert pl.read_excel("result.xlsx").equals(result)


def test_evaluate_reports_accuracy_confusion_loss_and_columns(run_classify):
    report = run_classify("evaluate table.csv --label kind --repeats 2 --json")
    assert report["accuracy"] == pytest.approx(29 / 30)
    assert report["confusion"] == [[30, 2], [0, 28]]
    assert report["commonest_share"] == pytest.approx(16 / 30)
    assert list(report)[:5] == [
        "accuracy",
        "accuracies",
        "balanced_accuracy",
        "commonest_share",
        "confusion",
    ]
    text = run_classify("evaluate table.csv --label kind --repeats 1")
    for expected_text in ("96.7%", "Confusion matrix", "Loss curve", "influential", "S2"):
        assert expected_text in text


def test_evaluate_accepts_single_sample_class(run_classify, table):
    table[0, "kind"] = "rare"
    table.write_csv("table.csv")
    report = run_classify("evaluate table.csv --label kind --repeats 1 --json")
    assert report["confusion"][1] == [0, 0, 1]


def test_model_is_independent_of_file_layout(
    run_classify, table, transposed_table, training_report
):
    table.write_excel("table.xlsx")
    table.drop("kind").write_csv("unlabeled.csv")
    table.select("kind", *GENES, "sample").write_csv("names_last.csv")
    table.select("kind", "sample").write_csv("swapped.csv")
    transposed_table.select(*SAMPLE_NAMES, "gene").write_csv("genes_last.csv")
    table.select("sample", "kind").write_csv("no_header.csv", include_header=False)
    table.select("sample", "G0", "kind").write_csv("clinical.csv")
    transposed_table.select("gene", pl.lit("a protein").alias("about"), *SAMPLE_NAMES).write_excel(
        "transposed.xlsx"
    )
    for arguments in (
        "table.xlsx --label KIND",
        "names_last.csv --label kind",
        "unlabeled.csv --labels labels.csv",
        "genes_last.csv --labels swapped.csv",
        "table.csv --labels labels.csv",
        "transposed.tsv --labels labels.csv",
        "transposed.xlsx --labels no_header.csv",
        "transposed.tsv --labels clinical.csv --label kind",
    ):
        assert run_classify(f"train {arguments} --json") == training_report, arguments


def test_predict_binds_genes_by_name_in_either_layout(
    run_classify, table, transposed_table, training_report
):
    table.select("sample", *GENES[::-1]).write_csv("reordered.csv")
    transposed_table.reverse().write_csv("transposed.csv")
    assert (
        run_classify("predict reordered.csv")
        == run_classify("predict transposed.csv")
        == run_classify("predict table.csv")
    )


def test_duplicate_gene_names_are_separate_features(run_classify, transposed_table):
    transposed_table.with_columns(gene=pl.Series(["TP53"] * 20 + GENES[20:])).write_csv(
        "probes.csv"
    )
    report = run_classify("train probes.csv --labels labels.csv --top 40 --json")
    assert {"TP53", "TP53 (2)"} <= set(report["influential_columns"])
    assert [
        row["predicted"] for row in run_classify("predict probes.csv --json")[3:]
    ] == CLASS_LABELS[3:]


@pytest.mark.parametrize("gene", ["na", "nan", "NA"])
def test_gene_named_like_null_marker_is_preserved_in_both_orientations(
    run_classify, table, transposed_table, gene
):
    transposed_table.with_columns(gene=pl.Series([gene, *GENES[1:]])).write_csv("fly.csv")
    table.rename({"G0": gene}).write_csv("new.csv")
    run_classify("train fly.csv --labels labels.csv --json")
    assert [row["predicted"] for row in run_classify("predict new.csv --json")[3:]] == CLASS_LABELS[
        3:
    ]


def test_index_protected_and_ignored_columns_are_excluded(run_classify, table, training_report):
    extra_columns = {"order": pl.int_range(30), "race": pl.col("kind"), "batch": pl.col("kind")}
    extra_columns["patient_id"] = 900 - pl.int_range(30)
    table.with_columns(**extra_columns).write_csv("table.csv")
    assert run_classify("train table.csv --label kind --ignore batch --json") == training_report


def test_labels_are_normalized_and_missing_labels_are_dropped(run_classify, table):
    table[0, "kind"], table[1, "kind"], table[3, "kind"] = " Tumour", "NA", "ｔumour."
    table.write_csv("table.csv")
    assert run_classify("train table.csv --label kind --json")["classes"] == {
        "normal": 16,
        "tumour": 13,
    }


def test_predict_error_names_missing_gene(run_classify, table, training_report):
    table.drop("G7").write_csv("missing_gene.csv")
    assert "missing_gene.csv: it lacks 'G7'" in run_classify(
        "predict missing_gene.csv", exit_code=1
    )


def test_conflicting_labels_are_rejected(run_classify, table, transposed_table):
    labels = table.select("sample", "kind")
    labels.vstack(pl.DataFrame({"sample": "S0", "kind": "normal"})).write_csv("labels.csv")
    assert "row 32: the sample 'S0'" in run_classify(
        "train transposed.tsv --labels labels.csv", exit_code=1
    )


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train table.csv", "--label COLUMN"),
        ("train table.csv --label type", "no column 'type'"),
        ("train table.csv --label G0", "Labels must be classes"),
        ("train table.csv --label kind --model table.csv", "would be overwritten"),
        ("train table.csv --label kind --model nowhere/model", "folder that exists"),
        ("train transposed.tsv --labels table.csv", "two columns"),
        ("train transposed.tsv --labels unknown_samples.csv", "none of them"),
        ("train tumours.csv --label kind", "only 'tumour'"),
        ("evaluate table.csv --label kind --folds 31", "at least 31 samples"),
        ("predict table.csv", "classify train"),
        ("predict table.csv --model labels.csv", "not a whole claimsift model"),
    ],
)
def test_invalid_input_error_states_cause(
    run_classify, table, transposed_table, command_line, message
):
    table.filter(kind="tumour").write_csv("tumours.csv")
    table.select(pl.col("sample") + "x", "kind").write_csv("unknown_samples.csv")
    assert message in run_classify(command_line, exit_code=1)


def test_signs_and_none_are_valid_class_labels(run_classify, table):
    table.with_columns(kind=pl.Series(["+", "-", "None"] * 10)).write_csv("table.csv")
    assert run_classify("train table.csv --label kind --json")["classes"] == {
        "+": 10,
        "-": 10,
        "None": 10,
    }


def test_text_column_of_single_unnamed_sample_is_not_used_as_id(run_classify, table):
    table = table.select(pl.Series("sex", ["F", "M"] * 15), *GENES, "kind")
    table.write_csv("table.csv")
    table.head(1).drop("kind").write_csv("one.csv")
    run_classify("train table.csv --label kind")
    (row,) = run_classify("predict one.csv --json")
    assert row == run_classify("predict table.csv --json")[0]
    assert (row["sample"], row["predicted"]) == ("row 2", "tumour")
