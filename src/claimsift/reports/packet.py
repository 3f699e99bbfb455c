"""An investigation's packet: a printable report, and a workbook with the frame and the sample."""

import io
import os
import zipfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import polars as pl

from claimsift.errors import InputError
from claimsift.reports.charts import build_monthly_chart
from claimsift.reports.environment import create_environment
from claimsift.reports.packet_evidence import Evidence, read_evidence
from claimsift.reports.packet_workbook import write_packet_workbook
from claimsift.runtime.temporary_directories import open_temporary_directory
from claimsift.sampling.selection import compute_selection_key
from claimsift.store.investigations import Entry, EntryKind
from claimsift.store.schema import get_utc_now
from claimsift.workspace.investigations.frames import find_changed_claims
from claimsift.workspace.investigations.investigation import Investigation, read_investigation
from claimsift.workspace.investigations.reports import format_entry, list_caveats
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.transfer_log import log_export


class Packet(NamedTuple):
    """The content of each file by its name, the report first."""

    files: dict[str, bytes]

    def to_zip(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in self.files.items():
                archive.writestr(name, content)
        return buffer.getvalue()


def build_packet(reader: WorkspaceReader, number: int, actor: str, stem: str) -> Packet:
    """Return `stem`.html and `stem`.xlsx, and add the export to the audit trail under `actor`."""
    with reader.database.begin_read() as connection:
        investigation = read_investigation(connection, number)
        changed_claims = find_changed_claims(connection, investigation.frame)
        evidence = read_evidence(connection, investigation)
    tables = {
        "Rule hits": evidence.hits,
        "Queue verdicts": evidence.verdicts,
        "Changed claims": changed_claims[
            "unit", "claim", "paid_amount", "current_amount", "change"
        ],
    }
    with open_temporary_directory(".claimsift-", None, reader.directory.registry_path) as directory:
        write_packet_workbook(investigation, tables, workbook_path := directory / "packet.xlsx")
        workbook = workbook_path.read_bytes()
    caveats = list_caveats(reader, investigation, changed_claims)
    report = _render_report(investigation, evidence, caveats, actor, f"{stem}.xlsx")
    name = f"packet of investigation {number}"
    log_export(reader.directory, name, len(investigation.frame), actor)
    return Packet({f"{stem}.html": report.encode(), f"{stem}.xlsx": workbook})


def export_packet(
    reader: WorkspaceReader, number: int, target: Path | None, actor: str
) -> list[Path]:
    """Write the packet to new files that only their owner can read, and return their paths.

    `target` is a .zip file, the .html report beside which the workbook goes, or a directory
    (default: the current one).
    """
    target, stem = target or Path(), format_packet_stem(number)
    match suffix := "" if target.is_dir() else target.suffix.lower():
        case ".zip":
            paths = [target]
        case ".html":
            paths, stem = [target, target.with_suffix(".xlsx")], target.stem
        case "":
            paths = [target / f"{stem}.html", target / f"{stem}.xlsx"]
        case _:
            raise InputError(f"Cannot write {target}: name a directory, a .html or a .zip file.")
    for path in filter(Path.exists, paths):
        raise InputError(f"{path} exists, and is not replaced. Delete it or choose another --out.")
    packet = build_packet(reader, number, actor, stem)
    contents = [packet.to_zip()] if suffix == ".zip" else packet.files.values()
    paths[0].parent.mkdir(0o700, parents=True, exist_ok=True)
    for path, content in zip(paths, contents, strict=True):
        with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(content)
    return paths


def format_packet_stem(number: int) -> str:
    return f"investigation-{number}"


def _render_report(
    investigation: Investigation,
    evidence: Evidence,
    caveats: list[str],
    actor: str,
    workbook_name: str,
) -> str:
    frame, paid = investigation.frame, pl.col("paid_amount")
    providers = (
        frame.drop_nulls("provider").group_by("provider").agg(paid.sum(), claim_count=pl.len())
    )
    template = create_environment().get_template("packet.html")
    return template.render(
        investigation=investigation,
        evidence=evidence,
        caveats=caveats,
        providers=providers.sort(paid, "provider", descending=[True, False]).to_dicts(),
        monthly_chart=build_monthly_chart(frame["service_date"], frame["paid_amount"]),
        history=_select_history(investigation),
        format_entry=format_entry,
        compute_selection_key=compute_selection_key,
        workbook_name=workbook_name,
        actor=actor,
        exported_at=get_utc_now(),
        version=version("claimsift"),
    )


def _select_history(investigation: Investigation) -> list[Entry]:
    """Return the history without what the report shows elsewhere.

    That is the first value of each field, and the review of a claim that had no other.
    """
    reviews = investigation.get_entries(EntryKind.REVIEW)
    revised_units = {e.item for e in reviews if e is not investigation.reviews[e.item]}
    return [investigation.creation] + [
        entry
        for entry in investigation.history
        if entry.event > investigation.creation.event
        and (entry.kind is not EntryKind.REVIEW or entry.item in revised_units)
    ]
