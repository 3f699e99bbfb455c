"""`claimsift classify`: the standalone KBLS classifier, for wide tables such as gene expression."""

from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import typer

from claimsift.cli import terminal_output
from claimsift.cli.options import (
    DecimalOption,
    EncodingOption,
    JsonOption,
    SheetOption,
    TopOption,
    build_read_options,
)
from claimsift.cli.progress import show_progress_bar
from claimsift.errors import InputError
from claimsift.explanations.formatting import format_count
lazy from claimsift.estimators.kbls.progressive_estimator import ProgressiveKBLSClassifier
lazy from claimsift.evaluation import classification
lazy from claimsift.evaluation.sample_files import SampleFile, Samples
lazy from claimsift.io.input_file import ReadOptions
lazy from claimsift.io.write import write_table

app = typer.Typer(
    help="Classify the samples of a small, wide table, such as gene expression.",
    no_args_is_help=True,
)

DEFAULT_MODEL = Path("classifier.npz")
_BAR_WIDTH = 30

FileArgument = Annotated[Path, typer.Argument(help="A table, with genes as columns or as rows.")]
LabelOption = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column of classes, in FILE or in the --labels file."),
]
LabelsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A second table of samples and their classes.")
]
ModelOption = Annotated[Path, typer.Option(metavar="FILE", help="The model file.")]
IdOption = Annotated[
    str | None,
    typer.Option(
        "--id", metavar="COLUMN", help="The column that names the rows, if not the first."
    ),
]
IgnoreOption = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. May be repeated.")
]
SeedOption = Annotated[int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Random seed.")]


@app.command("train")
def train_model(
    file: FileArgument,
    label: LabelOption = None,
    labels: LabelsOption = None,
    model: ModelOption = DEFAULT_MODEL,
    id_column: IdOption = None,
    ignore: IgnoreOption = None,
    seed: SeedOption = 0,
    top: TopOption = 10,
    encoding: EncodingOption = None,
    decimal: DecimalOption = None,
    sheet: SheetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train on labelled samples, save the model, and list the labels that are probably wrong."""
    _validate_output_path(model, file, labels)
    options = build_read_options(encoding, None, decimal, sheet)
    samples = _load_labeled_samples(
        _open_sample_file(file, options, id_column, ignore), label, labels
    )
    classifier = classification.train_classifier(samples, seed)
    classifier.save(model)
    summary = classification.summarize_classifier(classifier, samples, top)
    if as_json:
        terminal_output.print_json({**summary, "model": model})
        return
    terminal_output.print_heading(f"Saved the model to {model}", first=True)
    terminal_output.print_fields(_format_overview(summary))
    _print_diagnostics(summary, top)


@app.command("predict")
def predict_classes(
    file: FileArgument,
    model: ModelOption = DEFAULT_MODEL,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="CSV, Parquet or xlsx; - for standard output.")
    ] = Path("-"),
    id_column: IdOption = None,
    ignore: IgnoreOption = None,
    encoding: EncodingOption = None,
    decimal: DecimalOption = None,
    sheet: SheetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give each sample's class and class probabilities."""
    if not model.is_file():
        raise InputError(f"{model}: no such model. Make one with `claimsift classify train`.")
    _validate_output_path(out, file, model)
    classifier = ProgressiveKBLSClassifier.load(model)
    options = build_read_options(encoding, None, decimal, sheet)
    table, notes = classification.predict_samples(
        classifier, _open_sample_file(file, options, id_column, ignore)
    )
    _print_notes(notes)
    if as_json:
        terminal_output.print_json(table.to_dicts())
    if not as_json or str(out) != "-":
        write_table(table, str(out))


@app.command("evaluate")
def evaluate_model(
    file: FileArgument,
    label: LabelOption = None,
    labels: LabelsOption = None,
    folds: Annotated[int, typer.Option(metavar="N", min=2, help="Folds in each repeat.")] = 5,
    repeats: Annotated[int, typer.Option(metavar="N", min=1, help="Repeats, reshuffled.")] = 3,
    id_column: IdOption = None,
    ignore: IgnoreOption = None,
    seed: SeedOption = 0,
    top: TopOption = 10,
    encoding: EncodingOption = None,
    decimal: DecimalOption = None,
    sheet: SheetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cross-validate: accuracy, confusion matrix, loss curve and the most influential columns."""
    options = build_read_options(encoding, None, decimal, sheet)
    samples = _load_labeled_samples(
        _open_sample_file(file, options, id_column, ignore), label, labels
    )
    with show_progress_bar() as report_progress:
        result = classification.cross_validate(
            samples,
            folds,
            repeats,
            seed,
            lambda fraction: report_progress("Cross-validating", fraction),
        )
    summary = classification.summarize_classifier(
        classification.train_classifier(samples, seed), samples, top
    )
    if as_json:
        terminal_output.print_json(classification.summarize_cross_validation(result) | summary)
        return
    terminal_output.print_heading(
        f"Cross-validation: {folds} folds, {format_count(repeats, 'repeat')}",
        first=True,
    )
    _print_accuracy(result, summary)
    terminal_output.print_heading("Loss curve (leave-one-out cross-entropy after each member)")
    losses = {str(size): loss for size, loss in enumerate(summary["loss_curve"], 1)}
    terminal_output.print_fields(_format_bars(losses, ".3f"))
    _print_diagnostics(summary, top)


def _open_sample_file(
    file: Path, options: ReadOptions, id_column: str | None, ignore: list[str] | None
) -> SampleFile:
    return SampleFile(file, options, id_column, ignore or ())


def _load_labeled_samples(file: SampleFile, label: str | None, labels: Path | None) -> Samples:
    if labels is not None:
        samples = file.load_with_label_file(labels, label)
    elif label is not None:
        samples = file.load_with_label_column(label)
    else:
        raise InputError("Say where the classes are: --label COLUMN, or --labels FILE.")
    _print_notes(samples.notes)
    return samples


def _validate_output_path(output: Path, *inputs: Path | None) -> None:
    if not output.parent.is_dir() or output.is_dir():
        raise InputError(f"{output}: it must be a file in a folder that exists.")
    if output.resolve() in [path.resolve() for path in inputs if path]:
        raise InputError(f"{output} is an input of this command, and would be overwritten.")


def _print_notes(notes: list[str]) -> None:
    for note in notes:
        typer.echo(terminal_output.sanitize_text(note), err=True)


def _format_overview(summary: dict[str, Any]) -> dict[str, str]:
    return {
        "Samples": f"{summary['samples']:,}",
        "Classes": ", ".join(f"{name} ({count:,})" for name, count in summary["classes"].items()),
        "Columns": f"{summary['columns_used']:,} used of {summary['columns']:,}",
    }


def _print_accuracy(result: classification.CrossValidation, summary: dict[str, Any]) -> None:
    accuracies = result.accuracies
    accuracy_range = f" ({min(accuracies):.1%} to {max(accuracies):.1%} over the repeats)" * (
        len(accuracies) > 1
    )
    terminal_output.print_fields(
        {
            **_format_overview(summary),
            "Accuracy": f"{mean(accuracies):.1%}{accuracy_range}",
            "Balanced": f"{result.balanced_accuracy:.1%}, counting each class alike",
            "Guessing": f"{result.majority_class_fraction:.1%}, always the commonest class",
        }
    )
    terminal_output.print_heading("Confusion matrix (labels down, predictions across, all repeats)")
    classes = list(summary["classes"])
    counts = {
        name: [f"{count:,}" for count in column]
        for name, column in zip(classes, result.confusion.T, strict=True)
    }
    terminal_output.print_table({"": classes}, counts)


def _print_diagnostics(summary: dict[str, Any], top: int) -> None:
    if summary["influential_columns"]:
        terminal_output.print_heading("Most influential columns (share of the effect)")
        terminal_output.print_fields(_format_bars(summary["influential_columns"], ".2%"))
    mislabeled = summary["probably_wrong"]
    terminal_output.print_heading(f"Probably wrong labels: {len(mislabeled) or 'none'}")
    if displayed := mislabeled[:top]:
        text_columns = {
            name.replace("_", " "): [row[name] for row in displayed]
            for name in ("sample", "label", "looks_like")
        }
        error_probabilities = [f"{row['doubt']:.0%}" for row in displayed]
        terminal_output.print_table(text_columns, {"doubt": error_probabilities})
    if len(mislabeled) > top:
        terminal_output.print_paragraph(
            f"and {len(mislabeled) - top:,} more; see --top or --json.", "  "
        )


def _format_bars(values: dict[str, float], format_spec: str) -> dict[str, str]:
    value_per_character = (max(values.values()) or 1) / _BAR_WIDTH
    return {
        name: f"{value:>6{format_spec}}  {'#' * round(value / value_per_character)}"
        for name, value in values.items()
    }
