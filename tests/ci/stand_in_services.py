"""GitHub Actions and GitLab CI, as far as they are needed to run the shipped files' own commands and conditions.

Every job gets a checkout and a cache folder of its own. Artifacts and the service's cache are folders.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import yaml

from tests.ci.stand_in_api import REPOSITORY as FULL_NAME
from tests.ci.stand_in_api import TOKEN
from tests.support.projects import REPOSITORY


@dataclass
class Runner:
    labels: list
    home: Path
    failed: bool = False
    log: str = ""

    @property
    def checkout(self):
        return self.home / "checkout"

    @property
    def record(self):
        return json.loads((self.checkout / "samebuild-reports/latest/run.json").read_text())

    def bash(self, script, env):
        own = {"SAMEBUILD_CACHE_DIR": self.home / "cache", "PYTHONPATH": REPOSITORY}
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=self.checkout,
            env={name: str(value) for name, value in (os.environ | own | env).items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(f"$ {script}\n{done.stdout}")
        self.log += done.stdout
        return done.returncode == 0


class _Service:
    def __init__(self, project, api):
        self.project, self.api, self.number = project, api, 0
        self.cache = Path(tempfile.mkdtemp(dir=project.path.parent))

    def begin(self, dead):
        """`dead` is a label that no runner answers to."""
        self.number += 1
        self.dead, self.runners = dead, {}
        self.artifacts = Path(tempfile.mkdtemp(dir=self.project.path.parent))
        self.api.head = self.project.git("rev-parse", "HEAD").strip()

    def runner(self, name, labels):
        runner = self.runners[name] = Runner(labels, Path(tempfile.mkdtemp(prefix="a b", dir=self.project.path.parent)))
        self.project.git("clone", "--quiet", ".", runner.checkout)
        return runner


def _copy(source, target):
    """As an archive would: it follows no link, and shares no file."""
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    elif source.exists():
        shutil.copy(source, target)


class _Context(dict):
    """A property that does not exist is empty."""

    def __getattr__(self, name):
        value = self.get(name, "")
        return _Context(value) if isinstance(value, dict) else value


class GitHub(_Service):
    def nightly(self, *, dead=None):
        return self._start("nightly", {"event_name": "schedule", "event": {"pull_request": {"head": {}}}}, dead)

    def check(self, *, origin=FULL_NAME, attempt=1, dead=None):
        head = {"sha": self.project.git("rev-parse", "HEAD").strip(), "repo": {"full_name": origin}}
        request = {"number": 7, "head": head, "base": {"sha": self.project.git("rev-parse", "main").strip()}}
        github = {"event_name": "pull_request", "event": {"pull_request": request}, "run_attempt": attempt}
        return self._start("check", github, dead)

    def _start(self, kind, github, dead):
        self.begin(dead)
        self.github = {"repository": FULL_NAME, "token": TOKEN, "run_id": self.number, "run_attempt": 1} | github
        self.api.jobs = {self.number: [[]]}
        self._workflow(f".github/workflows/samebuild-{kind}.yml", "", {})
        return self.runners["report"]

    def _value(self, text, context):
        def evaluate(expression):
            for theirs, ours in (("&&", "and"), (r"\|\|", "or"), ("!(?!=)", "not "), ("null", "None")):
                expression = re.sub(theirs, ours, expression)
            functions = {
                "always": lambda: True,
                "cancelled": lambda: False,  # `watch` cancels only once nothing else is at work
                "toJSON": json.dumps,
                "fromJSON": lambda text: _Context(it=json.loads(text)).it,
            }
            scope = context | {"github": self.github}
            return eval(expression, functions | {name: _Context(value) for name, value in scope.items()})

        if whole := re.fullmatch(r"\$\{\{ ([^}]+) \}\}", str(text)):
            return evaluate(whole[1])
        return re.sub(r"\$\{\{ (.+?) \}\}", lambda match: str(evaluate(match[1])), str(text))

    def _wanted(self, item, context, *, all_well):
        condition = item.get("if", "${{ True }}")
        condition = condition if condition.startswith("${{") else f"${{{{ {condition} }}}}"
        return (all_well or re.search(r"(always|cancelled)\(\)", condition)) and self._value(condition, context)

    def _workflow(self, file, prefix, inputs):
        workflow, ended = yaml.safe_load((self.project.path / file).read_text()), {}
        for name, job in workflow["jobs"].items():
            needs = job.get("needs", [])
            needs = {each: ended[each] for each in ([needs] if isinstance(needs, str) else needs)}
            context = {"needs": needs, "inputs": inputs, "secrets": {"INDEX_TOKEN": "a-secret-value"}}
            ended[name] = {"result": "skipped", "outputs": {}}
            if not self._wanted(job, context, all_well=all(each["result"] == "success" for each in needs.values())):
                continue
            if "uses" not in job:
                ended[name] = self._job(prefix + name, job, workflow.get("env", {}), context)
                continue
            for task in self._value(job["strategy"]["matrix"]["task"], context):
                context["matrix"] = {"task": task}
                given = {key: self._value(value, context) for key, value in job["with"].items()}
                self._workflow(job["uses"], f"{self._value(job['name'], context)} / ", given)
            ended[name]["result"] = "failure" if any(each.failed for each in self.runners.values()) else "success"

    def _job(self, name, job, env, context):
        labels = self._value(job["runs-on"], context)
        listed = self.api.jobs[self.number][0]
        listed.append({"id": len(listed), "name": name, "labels": labels, "status": "queued"})
        if self.dead in (labels if isinstance(labels, list) else [labels]):
            return {"result": "cancelled", "outputs": {}}
        listed[-1]["status"] = "completed"
        runner = self.runner(name, labels)
        (runner.home / "event").write_text(json.dumps(self.github["event"]))
        env = {key: self._value(value, context) for key, value in env.items()} | {
            "SAMEBUILD_PATIENCE": "0.01",
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": self.api.url,
            "GITHUB_SERVER_URL": "https://github.example",
            "GITHUB_REPOSITORY": FULL_NAME,
            "GITHUB_RUN_ID": self.number,
            "GITHUB_EVENT_NAME": self.github["event_name"],
            "GITHUB_EVENT_PATH": runner.home / "event",
            "GITHUB_ENV": runner.home / "env",
            "GITHUB_STEP_SUMMARY": runner.home / "summary",
            "RUNNER_TEMP": runner.home / "temp",
        }
        context = context | {"steps": {}, "runner": {"environment": "neither hosted nor worth cleaning"}}
        self._steps(runner, job["steps"], env, context)
        outputs = {key: self._value(value, context) for key, value in job.get("outputs", {}).items()}
        return {"result": "failure" if runner.failed else "success", "outputs": outputs}

    def _steps(self, runner, steps, env, context):
        for step in steps:
            context["steps"][step.get("id")] = {"outputs": {}}
            if not self._wanted(step, context, all_well=not runner.failed):
                continue
            if "run" in step:
                assert "${{" not in step["run"], "the shell would parse the value"
                own = {key: self._value(value, context) for key, value in step.get("env", {}).items()}
                own["GITHUB_OUTPUT"] = runner.home / f"output-{step.get('id')}"
                runner.failed |= not runner.bash(step["run"], env | _assignments(env["GITHUB_ENV"]) | own)
                context["steps"][step.get("id")] = {"outputs": _assignments(own["GITHUB_OUTPUT"])}
            elif step["uses"].startswith("./"):
                folder = runner.checkout / step["uses"]
                inner = yaml.safe_load((folder / "action.yml").read_text())["runs"]["steps"]
                self._steps(runner, inner, env | {"GITHUB_ACTION_PATH": folder}, context)
            else:
                given = {key: self._value(value, context) for key, value in step["with"].items()}
                self._action(step["uses"].partition("@")[0], given, runner.checkout / given.get("path", ""))

    def _action(self, name, given, path):
        if name == "actions/upload-artifact":
            _copy(path, self.artifacts / given["name"])
        elif name == "actions/download-artifact":
            for artifact in self.artifacts.iterdir():
                if fnmatch(artifact.name, given.get("pattern") or given["name"]):
                    _copy(artifact, path)
        elif name == "actions/cache/save":
            shutil.copytree(path, self.cache / given["key"], symlinks=True)
        elif name == "actions/cache/restore":
            for newest in sorted(self.cache.glob(f"{given['restore-keys']}*"))[-1:]:
                _copy(newest, path)
        else:
            assert name == "actions/checkout"


def _assignments(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines()) if file.exists() else {}


class GitLab(_Service):
    artifact_limit_bytes = 100 << 20

    def nightly(self, *, dead=None, variables=None):
        return self._start({"CI_PIPELINE_SOURCE": "schedule"} | (variables or {}), dead)

    def check(self, *, project_id=5, dead=None, variables=None):
        request = {
            "CI_PIPELINE_SOURCE": "merge_request_event",
            "CI_PROJECT_ID": project_id,
            "CI_MERGE_REQUEST_PROJECT_ID": 5,
            "CI_MERGE_REQUEST_IID": 7,
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": self.project.git("merge-base", "main", "HEAD").strip(),
            "SAMEBUILD_GITLAB_TOKEN": TOKEN,
        }
        return self._start(request | (variables or {}), dead)

    def _start(self, variables, dead):
        self.begin(dead)
        self.variables = {
            "GITLAB_CI": "true",
            "CI_API_V4_URL": self.api.url,
            "CI_COMMIT_SHA": self.api.head,
            "CI_JOB_URL": "https://gitlab.example/job",
        } | variables
        self._pipeline(self.project.path / ".gitlab/samebuild.yml", variables["CI_PIPELINE_SOURCE"])
        return self.runners.get("samebuild-report")

    def _pipeline(self, file, source):
        self.pipeline = pipeline = yaml.safe_load(file.read_text())
        jobs = {name: self._extended(job) for name, job in pipeline.items() if name.startswith("samebuild")}
        stages = [".pre", *pipeline.get("stages", ["test"])]
        for name, job in sorted(jobs.items(), key=lambda item: stages.index(item[1]["stage"])):
            (rule,) = job["rules"]
            if f'$CI_PIPELINE_SOURCE == "{source}"' not in rule["if"].split(" || "):
                continue
            if "trigger" in job:
                if not self.runners[job["trigger"]["include"][0]["job"]].failed:
                    self._pipeline(self.artifacts / job["trigger"]["include"][0]["artifact"], "parent_pipeline")
                return
            assert source != "parent_pipeline" or rule["when"] == "always"
            assert set(job.get("needs", [])) <= jobs.keys()
            if self.dead not in job.get("tags", []):
                self._job(name, job)

    def _extended(self, job):
        parent = self._extended(self.pipeline[job["extends"]]) if "extends" in job else {}
        return parent | job | {"variables": parent.get("variables", {}) | job.get("variables", {})}

    def _job(self, name, job):
        runner = self.runner(name, job.get("tags", []))
        env = {"CI_PROJECT_DIR": runner.checkout}

        def expanded(value):
            if isinstance(value, dict):
                return value["value"]
            return re.sub(r"\$\{?(\w+)\}?", lambda match: str(env.get(match[1], "")), value)

        env |= {key: expanded(value) for key, value in job["variables"].items()} | self.variables
        caches = job.get("cache", [])
        caches = [(self.cache / expanded(c["key"]), c) for c in ([caches] if isinstance(caches, dict) else caches)]
        for folder, cache in caches:
            if cache.get("policy") != "push":
                _copy(folder, runner.checkout / cache["paths"][0])
        if job["stage"] == "report":
            _copy(self.artifacts / "samebuild-ci", runner.checkout / "samebuild-ci")

        runner.failed = not runner.bash("\n".join(job["before_script"] + job["script"]), env)
        assert runner.bash("\n".join(job.get("after_script", [])), env)

        for folder, cache in caches:
            if cache.get("policy") != "pull":
                shutil.rmtree(folder, ignore_errors=True)
                _copy(runner.checkout / cache["paths"][0], folder)
        for path in job.get("artifacts", {}).get("paths", []):
            if sum(each.stat().st_size for each in (runner.checkout / path).rglob("*")) <= self.artifact_limit_bytes:
                _copy(runner.checkout / path, self.artifacts / path)
