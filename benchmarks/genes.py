"""The kernel ensemble against its peers: gene tables, non-linear problems, speed and scale."""

import resource
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import datasets
from benchmarks.timing import measure_min_seconds, print_table
from claimsift import KBLSClassifier, ProgressiveKBLSClassifier

Dataset = tuple[np.ndarray, np.ndarray]
NONLINEAR_TABLES = [
    "landsat",
    "mammography",
    "PageBlocks",
    "SpamBase",
    "Waveform",
    "yeast",
    "campaign",
]


def build_tuned_svm(column_count: int, scoring: str = "accuracy"):
    grid = {"C": [1, 10, 100], "gamma": [0.1 / column_count, 1 / column_count, 10 / column_count]}
    return make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid, scoring=scoring))


# Each factory takes the number of columns.
MODEL_FACTORIES: dict[str, Callable] = {
    "Ensemble": lambda _: ProgressiveKBLSClassifier(),
    "One KBLS": lambda _: KBLSClassifier(),
    "Ensemble, as described": lambda _: ProgressiveKBLSClassifier.as_described(),
    "One KBLS, as described": lambda _: KBLSClassifier.as_described(),
    "Tuned ridge": lambda _: make_pipeline(
        StandardScaler(), RidgeClassifierCV(np.logspace(-2, 6, 17))
    ),
    "Logistic": lambda _: make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
}


def load_gene_tables(data_directory: Path) -> dict[str, Dataset]:
    files = {path.stem: loadmat(path) for path in sorted((data_directory / "genes").glob("*.mat"))}
    return {name: (file["X"].astype(float), file["Y"].ravel()) for name, file in files.items()}


def add_label_noise(labels: np.ndarray, noise_rate: float, rng: np.random.Generator) -> np.ndarray:
    """Replace a fraction `noise_rate` of the labels, each with a random other class."""
    classes, codes = np.unique(labels, return_inverse=True)
    rows = rng.choice(len(codes), round(noise_rate * len(codes)), replace=False)
    codes[rows] += rng.integers(1, len(classes), len(rows))
    return classes[codes % len(classes)]


def cross_validate_accuracy(
    build_model: Callable, table: Dataset, noise_rate: float, seed: int
) -> float:
    """Run stratified 5-fold cross-validation. Folds and label noise depend only on `seed`."""
    X, y = table
    rng = np.random.default_rng(seed)
    scores = [
        build_model(X.shape[1])
        .fit(X[train], add_label_noise(y[train], noise_rate, rng))
        .score(X[test], y[test])
        for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y)
    ]
    return float(np.mean(scores))


def format_mean_and_std(values: np.ndarray) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def benchmark_genes(data_directory: Path, seeds: range) -> None:
    tables = load_gene_tables(data_directory)

    def measure_row(name: str, noise_rate: float) -> list:
        compute_accuracy = partial(cross_validate_accuracy, MODEL_FACTORIES[name])
        scores = np.array(
            [
                [compute_accuracy(table, noise_rate, seed) for seed in seeds]
                for table in tables.values()
            ]
        )
        return [name, *scores.mean(axis=1), format_mean_and_std(scores.mean(axis=0))]

    for noise_rate in (0.0, 0.2):
        header = [f"Accuracy, {noise_rate:.0%} wrong labels", *tables, "Mean ± SD of repeats"]
        print_table(header, (measure_row(name, noise_rate) for name in MODEL_FACTORIES))


def benchmark_nonlinear(data_directory: Path, seeds: range) -> None:
    """Print accuracy on digits and average precision on the others, with 600 training rows."""
    tables = {"digits": load_digits(return_X_y=True)}
    for name in NONLINEAR_TABLES:
        frame, labels = datasets.load_adbench(data_directory, name)
        tables[name] = frame.to_numpy(), labels

    def score_model(build_model: Callable, table: Dataset, seed: int) -> float:
        X, y = table
        sizes = {"train_size": 600, "test_size": min(len(y) - 600, 4000)}
        X_train, X_test, y_train, y_test = train_test_split(
            X, y, stratify=y, random_state=seed, **sizes
        )
        is_binary = len(np.unique(y)) == 2
        model = build_model(X.shape[1], "average_precision" if is_binary else "accuracy")
        model.fit(X_train, y_train)
        if not is_binary:
            return model.score(X_test, y_test)
        if hasattr(model, "decision_function"):
            return average_precision_score(y_test, model.decision_function(X_test))
        return average_precision_score(y_test, model.predict_proba(X_test)[:, 1])

    def measure_row(name: str, build_model: Callable) -> list:
        scores = np.array(
            [[score_model(build_model, table, seed) for seed in seeds] for table in tables.values()]
        )
        return [name, *scores.mean(axis=1), format_mean_and_std(scores.mean(axis=0))]

    models = {
        "Ensemble": lambda *_: ProgressiveKBLSClassifier(),
        "One KBLS": lambda *_: KBLSClassifier(),
        "Tuned RBF SVM": build_tuned_svm,
        "Random forest": lambda *_: RandomForestClassifier(random_state=0),
        "Logistic": lambda column_count, _: MODEL_FACTORIES["Logistic"](column_count),
    }
    print_table(
        ["Model", *tables, "Mean ± SD of repeats"],
        map(measure_row, models, models.values(), strict=True),
    )


def benchmark_speed(data_directory: Path) -> None:
    """Time fitting on 80% of the rows and predicting the other 20%, on one core."""

    def measure_row(name: str, table: Dataset) -> list:
        X, X_test, y, _ = train_test_split(*table, test_size=0.2, random_state=0)
        seconds = measure_min_seconds(
            {
                "claimsift": lambda: ProgressiveKBLSClassifier().fit(X, y).predict(X_test),
                "peer": lambda: build_tuned_svm(X.shape[1]).fit(X, y).predict(X_test),
            },
            warm_up=False,
        )
        ratio = seconds["peer"] / seconds["claimsift"]
        return [name, f"{len(X):,} x {X.shape[1]:,}", *seconds.values(), f"{ratio:.1f}x"]

    tables = {**load_gene_tables(data_directory), "digits": load_digits(return_X_y=True)}
    header = ["Table", "Size", "Ensemble, s", "Grid-searched RBF SVM, s", "Ratio"]
    print_table(header, map(measure_row, tables, tables.values(), strict=True))


def benchmark_scale() -> None:
    """Fit simulated data whose class depends on product, sine and linear terms of five columns."""
    X = np.random.default_rng(0).standard_normal((110_000, 50))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] - X[:, 4]) / 2 > 0
    start = time.perf_counter()
    model = ProgressiveKBLSClassifier().fit(X[:100_000], y[:100_000])
    seconds = time.perf_counter() - start
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    score = model.score(X[100_000:], y[100_000:])
    print_table(
        ["Simulated table", "Fit, s", "Peak memory, GB", "Members", "Accuracy"],
        [
            [
                "100,000 x 50",
                f"{seconds:.1f}",
                f"{peak_gigabytes:.2f}",
                len(model.loss_curve_),
                score,
            ]
        ],
    )


def main() -> None:
    parser = datasets.build_argument_parser(__doc__)
    parser.add_argument("--only", choices=["genes", "nonlinear", "speed", "scale"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    # Lymphoma has classes of two samples, fewer than there are folds.
    warnings.filterwarnings("ignore", "The least populated class")
    seeds = range(arguments.repeats)
    benchmarks: dict[str, Callable[[], None]] = {
        "scale": benchmark_scale,
        "genes": partial(benchmark_genes, arguments.data, seeds),
        "nonlinear": partial(benchmark_nonlinear, arguments.data, seeds),
        "speed": partial(benchmark_speed, arguments.data),
    }
    for name, run_benchmark in benchmarks.items():
        if arguments.only in (None, name):
            run_benchmark()


if __name__ == "__main__":
    main()
