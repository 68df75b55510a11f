"""One version of a template, parsed: what it declares, and the message that it gives."""

import re
from collections.abc import Mapping
from time import thread_time
from typing import Any, NamedTuple

from waybill_engine.errors import ErrorType, Refusal, quoted
from waybill_engine.templates import sandbox
from waybill_engine.templates.sandbox import TemplateProblem, TooSlow
from waybill_storage.accounts.templates import TemplateContent

UNSUBSCRIBE_URL = "unsubscribe_url"
MAX_SUBJECT_LENGTH = 2000
QUICK_SIZE = 128 << 10
QUICK_SECONDS = 0.003
RENDER_SECONDS = 0.5

_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]+")


class FilledTemplate(NamedTuple):
    subject: str | None
    html: str | None
    text: str | None


def _refusal(field: str, problem: object, **facts: Any) -> Refusal:
    return Refusal(ErrorType.INVALID_TEMPLATE, str(problem), field=field, **facts)


class CompiledTemplate:
    """Making one takes long, so do it in a thread. After that any thread may render it."""

    def __init__(self, content: TemplateContent) -> None:
        self.size = sum(len(part or "") for part in content[:3])
        self._required = [each.name for each in content.variables if each.required]
        self._parts = {}
        declared = [each.name for each in content.variables]
        for number, name in enumerate(declared):
            if not _NAME.fullmatch(name) or name in (UNSUBSCRIBE_URL, *declared[:number]):
                problem = "must be letters, digits, - and _, and be neither repeated nor our own"
                raise _refusal(f"variables.{number}.name", problem)
        if content.html is None and content.text is None:
            raise _refusal("html", "a template needs html or text")
        used: set[str] = set()
        for part, source in zip(FilledTemplate._fields, content[:3], strict=True):
            if source is not None:
                try:
                    self._parts[part] = sandbox.parse(source, is_html=part == "html")
                    used |= {*sandbox.variables_of(self._parts[part])}
                except TemplateProblem as problem:
                    raise _refusal(part, problem) from None
                if unknown := sorted(used - {*declared, UNSUBSCRIBE_URL, "now", "today"}):
                    raise _refusal(part, f"it uses {quoted(unknown[0])}, which variables lacks")
        # Searching a range that is written out takes long, and no step of ours interrupts it.
        searches = any("contains" in part and ".." in part for part in content[:3] if part)
        self.is_quick = self.size <= QUICK_SIZE and not searches
        self.needs_link = UNSUBSCRIBE_URL in used

    def fill(self, values: Mapping[str, Any], seconds: float = RENDER_SECONDS) -> FilledTemplate:
        """With QUICK_SECONDS, raise `TooSlow` if the work belongs in a thread."""
        if missing := [name for name in self._required if values.get(name) is None]:
            raise _refusal(
                "variables", f"these are required: {', '.join(missing)}", missing=missing
            )
        deadline, quick = thread_time() + seconds, seconds == QUICK_SECONDS
        texts: dict[str, str] = {}
        for part, template in self._parts.items():
            try:
                texts[part] = sandbox.render(template, values, deadline, quick=quick)
            except TemplateProblem as problem:
                if quick and isinstance(problem, TooSlow):
                    raise
                raise _refusal("template", f"its {part}: {problem}") from None
        if len(subject := texts.get("subject", "")) > MAX_SUBJECT_LENGTH:
            raise _refusal("template", f"its subject has over {MAX_SUBJECT_LENGTH} characters")
        one_line = _CONTROL.sub(" ", subject).strip() or None
        return FilledTemplate(one_line, texts.get("html"), texts.get("text"))
