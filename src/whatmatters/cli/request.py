"""What the user asked for, and the checks that need no data."""

from __future__ import annotations

import csv
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from whatmatters.arguments import Task, choose
from whatmatters.io.passwords import without_password


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command's options."""

    source: str | None
    demo: bool
    targets: list[str]
    drop: list[str]
    features: list[str]
    task: Any
    cluster: str | None
    time: str | None
    independent: bool
    transform: Any
    keep_outliers: bool
    loss: str | None
    measure: Any
    groups: list[str]
    positive: str | None
    offset: str | None
    study: str | None
    feasible_only: bool
    directions: list[str]
    recipe: Any
    model: Path | None
    classes: list[str]
    allow_pickle: bool
    seed: int
    jobs: int
    reading: dict[str, Any]

    def check(self) -> None:
        """Refuse options that contradict each other."""
        if self.demo == bool(self.source):
            raise ValueError("Name one table or study, or else pass --demo.")
        if self.task:
            choose(self.task, Task, "--task")
        choose(self.transform, Literal["auto", "log", "rank", "none"], "--transform")
        if self.features and (self.drop or self.model):
            raise ValueError("--feature does not go with --drop or --model. Leave one out.")
        if self.independent and self.cluster:
            raise ValueError("--cluster and --independent contradict each other. Leave one out.")
        if self.model and self.transform not in ("auto", "none"):
            raise ValueError("A --model is judged on its own scale. Leave out --transform.")
        if self.model and (self.demo or self.study or self.recipe or self.feasible_only):
            raise ValueError("--model does not go with --demo, --study, --recipe, --feasible-only.")
        if self.model and len(self.targets) != 1:
            raise ValueError("--model needs one --target: the column that the model predicts.")
        if self.model and self.measure in ("drop-column", "noise-probe"):
            raise ValueError(
                f"--measure {self.measure} fits the model again, and a saved --model comes without "
                "its training rows. Use --measure conditional, or leave out --model."
            )
        if self.offset and not self.model:
            raise ValueError(
                "--offset is added to the raw score of a --model. Give one, or leave it out."
            )
        if self.classes and not self.model:
            raise ValueError("--class names the classes of a --model. Give one, or leave it out.")

    @property
    def grouping(self) -> dict[str, list[str]] | Literal["auto"]:
        """What the --group options say. A column with a comma in its name goes in double quotes."""
        if {typed.lower() for typed in self.groups} == {"auto"}:
            return "auto"
        groups = {}
        for typed in dict.fromkeys(self.groups):
            name, _, held = map(str.strip, typed.partition("="))
            members = [
                one.strip()
                for row in csv.reader(held.splitlines(), skipinitialspace=True)
                for one in row
            ]
            if not name or not any(members):
                raise ValueError(
                    "--group takes a name and columns, as in size=area,rooms, or else auto "
                    f"alone; got {typed!r}."
                )
            if name in groups:
                raise ValueError(f"Two groups are named {name!r}. Rename one --group.")
            groups[name] = list(filter(None, members))
        return groups

    def title(self, data: object) -> str:
        """The line above the page's heading: the file, and the study where it has another name."""
        study = getattr(data, "name", self.name.name)
        return (
            self.name.name
            if study in (self.name.name, self.name.stem)
            else f"{study} in {self.name}"
        )

    @property
    def name(self) -> Path:
        """The source's last part, without a URL's password."""
        return Path(Path(without_password(self.source or "demo")).name)

    def report_path(self, output: Path | None) -> Path:
        """Where the report goes, once it is known to be safe and possible."""
        from whatmatters.results.report import check_path

        path = output or Path(f"{self.name.stem}.report.html")
        file = check_path(path)
        for given in (os.path.expanduser(str(one)) for one in (self.source, self.model) if one):
            if file.exists() and os.path.exists(given) and file.samefile(given):
                raise ValueError(
                    f"The report would overwrite the input {given}. Choose another -o."
                )
        return path
