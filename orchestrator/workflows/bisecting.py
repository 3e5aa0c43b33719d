"""`samebuild bisect`: the first commit or image at which an entry's artifacts changed or its tests began to fail."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.artifacts.verdicts import Comparison, worst
from orchestrator.errors import UsageError
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.load import Matrix
from orchestrator.plan.options import Options
from orchestrator.results.answers import Bisection, BisectionStep, Ending, Mark, Point, Watched
from orchestrator.results.runs import StoredRun
from orchestrator.sources import git
from orchestrator.workflows.builds import Build, await_next_tick, builds_of, compare_builds
from orchestrator.workflows.checkout import Checkout, open_checkout
from orchestrator.workflows.judging import ArtifactJudge, Judge, TestJudge, narrowed
from orchestrator.workflows.recording import Session, record_run


@dataclass(frozen=True, kw_only=True)
class Question:
    watched: Watched = Watched.BYTES
    artifacts: tuple[str, ...] = ()
    """With `tests`: globs for those that count. Without any, all do."""
    tests: tuple[str, ...] = ()
    repeat: int = 1


def only_entry(matrix: Matrix, selectors: Sequence[str], question: Question) -> Entry:
    """Raises UsageError unless one entry is selected, and has what the question is about."""
    entries = [entry for entry in matrix.entries if [entry.name] == list(selectors)] or matrix.select(selectors)
    entry = entries[0]
    if len(entries) > 1:
        raise UsageError(f"bisect follows one entry, and {len(entries)} are selected; name one, such as {entry.name}")
    if question.watched is Watched.TESTS:
        if question.artifacts:
            raise UsageError("--artifact is for bytes or code, not for tests")
        if not entry.test:
            raise UsageError(f"{entry.name} has no `test`")
    elif question.tests or question.repeat > 1:
        raise UsageError(f"--test and --repeat go with --on tests, not with --on {question.watched}")
    elif not entry.artifacts:
        raise UsageError(f"{entry.name} has no `artifacts`; name the files to compare there, or use --on tests")
    return entry


def narrow(count: int, mark_of: Callable[[int], Mark]) -> tuple[int, int]:
    """A good position and a later bad one with only skipped ones between. The first is good and the last is bad."""
    low, high = 0, count - 1
    skipped: set[int] = set()
    while untried := [position for position in range(low + 1, high) if position not in skipped]:
        # Commits that do not build come in a row, so the next try keeps away from them as it does from the ends.
        known = [low, high, *(position for position in skipped if low < position < high)]
        middle = max(untried, key=lambda position: min(abs(position - other) for other in known))
        mark = mark_of(middle)
        if mark is Mark.GOOD:
            low = middle
        elif mark is Mark.BAD:
            high = middle
        else:
            skipped.add(middle)
    return low, high


@dataclass(kw_only=True)
class Bisector:
    """Its methods raise UsageError before anything is built, and CancelledError if they are interrupted."""

    matrix: Matrix
    entry: Entry
    reports: Path
    question: Question = Question()
    session: Session = field(default_factory=Session)
    announce: Callable[[BisectionStep], object] = lambda _: None
    _steps: list[BisectionStep] = field(default_factory=list)
    _builds: dict[Point, Build | str] = field(default_factory=dict)
    """In place of a build, why there could be none."""
    _test_judge: TestJudge | None = None
    _work_tree: Checkout | None = None
    """Set while the points are images."""

    def over_images(self, images: Sequence[str]) -> Bisection:
        """The work tree is built in each; the first image is the good one."""
        if len(set(images)) < max(len(images), 2) or any(len(image.split()) != 1 for image in images):
            raise UsageError("--image must name two or more different images, from the good one to the bad one")
        self._work_tree = Checkout(self.matrix, self.reports)
        return self._search([Point(name=image.strip()) for image in images])

    def over_commits(self, good: str, bad: str) -> Bisection:
        """Follows first parents, and goes on into the merged branch where a merge is to blame."""
        old, new = (git.revision(self.matrix.source, ref) for ref in (good, bad))
        if old.commit == new.commit:
            raise UsageError(f"{good} and {bad} are the same commit; --good must be an earlier one")
        if not (points := _lineage(old.top, old.commit, new.commit)):
            raise UsageError(f"{good} is not an ancestor of {bad}; swap them, or start from their `git merge-base`")
        found = self._search(points)
        while found.first and found.last_good and (branch := _merged_branch(old.top, found.first, found.last_good)):
            within = self._search(branch, trust_good=True)
            if not within.candidates:  # the branch alone changes nothing, so the merge itself does
                return replace(found, steps=self._steps)
            found = replace(within, merged_by=[*found.merged_by, found.first])
        return found

    def _run(self, point: Point, *, anew_after: Build | None = None) -> StoredRun:
        tests = self.question.watched is Watched.TESTS
        options = Options(
            strict=True,
            build_only=not tests,
            repeat=self.question.repeat,
            read_cache=not anew_after,
            write_cache=not anew_after,
        )
        avoid = {self.entry.name: tuple(step.host for step in anew_after.entry.steps[:1])} if anew_after else None
        if self._work_tree:
            entry = self.entry.model_copy(update={"image": point.name})
            return record_run(self._work_tree, [entry], options, self.session, purpose="bisect", avoid_hosts=avoid)
        with open_checkout(self.matrix, self.reports, point.name) as checkout:
            return record_run(checkout, [self.entry], options, self.session, purpose="bisect", avoid_hosts=avoid)

    def _build(self, point: Point) -> Build | str:
        if point not in self._builds:
            try:
                self._builds[point] = builds_of(self._run(point))[self.entry.name]
            except UsageError as error:  # the commit has a broken matrix, or lacks the source or a submodule
                self._builds[point] = str(error)
        return self._builds[point]

    def _step(self, point: Point, judge: Judge, *, again: Build | None = None) -> BisectionStep:
        build = again or self._build(point)
        mark, reason = (Mark.SKIPPED, build) if isinstance(build, str) else judge(build)
        side = None if isinstance(build, str) else build.side
        step = BisectionStep(point=point, mark=mark, reason=reason, build=side, again=bool(again))
        self._steps.append(step)
        self.announce(step)
        return step

    def _ending(self, outcome: Ending, reason: str | None = None) -> Bisection:
        return Bisection(
            outcome=outcome, entry=self.entry.name, watched=self.question.watched, reason=reason, steps=self._steps
        )

    def _judge(self, good: Build, bad: Point) -> Judge:
        question = self.question
        if question.watched is not Watched.TESTS:
            return ArtifactJudge(good, question.watched, question.artifacts)
        if self._test_judge is None:  # a merged branch is asked about the same tests
            last = self._build(bad) if good.entry.suites else good
            self._test_judge = TestJudge.between(good, good if isinstance(last, str) else last, question.tests)
        return self._test_judge

    def _search(self, points: list[Point], *, trust_good: bool = False) -> Bisection:
        question, good = self.question, self._build(points[0])
        if isinstance(good, str):
            return self._ending(Ending.INCOMPLETE, f"the good end cannot be judged: {good}")
        judge = self._judge(good, points[-1])
        for end, point in ((Mark.GOOD, points[0]), (Mark.BAD, points[-1])):
            if (step := self._step(point, judge)).mark is Mark.SKIPPED:
                return self._ending(Ending.INCOMPLETE, f"the {end} end cannot be judged: {step.reason}")
            if step.mark is not end:
                reason = f"both ends have the same {question.watched.replace('-', ' ')}"
                if question.watched is Watched.TESTS:
                    reason = f"no {'such ' * bool(question.tests)}test began to fail between the two ends"
                return self._ending(Ending.NO_CHANGE, reason)
        if question.watched is not Watched.TESTS and not trust_good and (doubt := self._doubt(points[0], good, judge)):
            return doubt

        low, high = narrow(len(points), lambda position: self._step(points[position], judge).mark)
        found = self._ending(Ending.FOUND if high - low == 1 else Ending.AMBIGUOUS)
        return replace(
            self._explained(found, self._build(points[low]), self._build(points[high])),
            first=points[high] if high - low == 1 else None,
            candidates=points[low + 1 : high + 1],
            last_good=points[low],
        )

    def _doubt(self, point: Point, good: Build, judge: Judge) -> Bisection | None:
        """A build that differs from itself would put the blame on whatever comes next."""
        await_next_tick(self.session.cancel)
        again = builds_of(self._run(point, anew_after=good))[self.entry.name]
        step = self._step(point, judge, again=again)
        if step.mark is Mark.SKIPPED:
            return self._ending(Ending.INCOMPLETE, f"a second build of the good end cannot be judged: {step.reason}")
        if step.mark is Mark.GOOD:
            return None
        advice = ", and --on code overlooks stamps" * (self.question.watched is Watched.BYTES)
        reason = f"two builds of the good end differ; `samebuild verify` shows why{advice}"
        return self._explained(self._ending(Ending.NOT_REPRODUCIBLE, reason), good, again)

    def _explained(self, ending: Bisection, old: Build | str, new: Build | str) -> Bisection:
        assert isinstance(old, Build) and isinstance(new, Build), "only builds are marked good or bad"
        old, new = narrowed(old, self.question.artifacts), narrowed(new, self.question.artifacts)
        answer = compare_builds(old if self.question.watched is Watched.BYTES else old.named_like(new), new)
        verdicts = [artifact.verdict for artifact in answer.artifacts]
        comparison = Comparison(verdict=worst(verdicts), artifacts=answer.artifacts) if verdicts else None
        return replace(ending, comparison=comparison, differences=answer.differences, tests=answer.tests)


def _lineage(top: Path, good: str, bad: str) -> list[Point]:
    """One line of commits from `good` to `bad`, by first parents wherever they descend from `good`. Empty if none."""
    listing = ("rev-list", "--no-commit-header", "--format=%H%x00%P%x00%s")
    rows = git.git(top, *listing, "--ancestry-path", f"{good}..{bad}", "--") + git.git(top, *listing, "-1", good, "--")
    fields = (row.split("\0", 2) for row in rows.decode(errors="replace").split("\n") if row)
    commits = {commit: (parents.split(), subject) for commit, parents, subject in fields}
    if bad not in commits:
        return []
    line = [bad]
    while line[-1] != good:
        line.append(next(parent for parent in commits[line[-1]][0] if parent in commits))
    return [Point(name=commit, subject=commits[commit][1]) for commit in reversed(line)]


def _merged_branch(top: Path, merge: Point, before: Point) -> list[Point]:
    """From where it forked to its tip. Empty unless `merge` joined exactly one related branch to `before`."""
    tips = [parent for parent in git.line(top, "rev-parse", f"{merge.name}^@").split() if parent != before.name]
    if len(tips) != 1:
        return []
    try:
        fork = git.line(top, "merge-base", before.name, tips[0])
    except UsageError:
        return []
    return _lineage(top, fork, tips[0]) if fork != tips[0] else []
