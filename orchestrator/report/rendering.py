"""Fills the templates in `pages/`. Every value is escaped and loses its terminal colours."""

import base64
import contextlib
import hashlib
from functools import cache
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

from orchestrator.folders import cache_folder
from orchestrator.report import wording

_PAGES = Path(__file__).with_name("pages")
_PARTS = {
    "run": ("base.css", "tables.css", "run.css", "base.js", "view.js", "grid.js", "kernels.js", "run.js"),
    "history": ("base.css", "tables.css", "history.css", "base.js", "view.js", "history.js"),
    "log": ("base.css", "log.css", "base.js", "log.js"),
}


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling costs more than all the rest of a small report, but a cache that fails must cost only that."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError, EOFError, ValueError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


def render(page: str, **values: object) -> str:
    """One self-contained page. Its policy lets the browser run its own script and nothing else, and request nothing."""
    return _environment(cache_folder()).get_template(f"{page}.html").render(**_assets(page), **values)


@cache
def _assets(page: str) -> dict[str, str]:
    script, style = (
        "".join((_PAGES / name).read_text(encoding="utf-8") for name in _PARTS[page] if name.endswith(kind))
        for kind in (".js", ".css")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {"script": Markup(script), "script_digest": digest, "style": Markup(style)}


@cache
def _environment(caches: Path) -> jinja2.Environment:
    # Jinja checks a compiled template against its source, but not against the settings that this file makes.
    settings = hashlib.sha256(Path(__file__).read_bytes() + jinja2.__version__.encode()).hexdigest()[:12]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGES),
        bytecode_cache=_CompiledTemplates(str(caches / "templates"), pattern=f"{settings}-%s"),
        auto_reload=False,
        autoescape=True,
        finalize=lambda value: wording.plain(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=wording.duration,
        size=wording.size,
        moment=wording.moment,
        counted=wording.counted,
        counts_text=wording.counts_text,
        number="{:,}".format,
        url=wording.url,
        listed=wording.listed,
    )
    environment.globals["verdict_symbols"] = wording.VERDICT_SYMBOLS
    return environment
