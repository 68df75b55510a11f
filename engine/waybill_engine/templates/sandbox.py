"""Liquid, with a bound on the time and memory of everything that a tenant's template can do."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from time import thread_time
from typing import Any

from liquid import BoundTemplate, Environment, RenderContext
from liquid.builtin.expressions.primitive import RangeLiteral
from liquid.exceptions import LiquidError
from liquid.output import LimitedStringIO
from liquid.token import Token

from waybill_engine.mail.pieces import stop_if_cancelled

MAX_TAGS = 10_000
MAX_TAG_LENGTH = 5000
MAX_RAW_BLOCKS = 50
MAX_SEARCHES = 500  # uses of `contains`, each of which may walk a whole range
MAX_OUTPUT_BYTES = 5 << 20
MAX_ITEMS = 10_000  # of a range or a list
MAX_VALUE_SIZE = 2 << 20
MAX_NUMBER = 10**30
QUICK_VALUE_SIZE = 2000  # a filter on more than this is too slow for the event loop

# These take more than linear time, or call a library that does.
_SMALL_INPUT = {"uniq": 20_000, "strip_html": 20_000, "date": 200, "round": 100}
_OPENER = re.compile(r"\{[{%]")
_RAW = re.compile(r"\{%-?\s*(raw|doc)\b")
_LONG_SPACE = re.compile(r"\s{101}")
_FIELD_WIDTH = re.compile(r"%[-_0^#+]*[0-9]{2}")


class TemplateProblem(Exception):
    """Its argument says what is wrong, in words for the template's author."""


class TooSlow(TemplateProblem):
    pass


def _bounded_range(literal: RangeLiteral, start: Any, stop: Any) -> range:
    made = _make_range(literal, start, stop)
    if made.stop - made.start > MAX_ITEMS:
        raise TemplateProblem(f"a range has more than {MAX_ITEMS:,} numbers")
    return made


# The library has no setting for this, and walks a range in C, where nothing can interrupt it.
_make_range = RangeLiteral._make_range
RangeLiteral._make_range = _bounded_range  # type: ignore[method-assign, assignment]


class _BoundedEnvironment(Environment):
    output_stream_limit = MAX_OUTPUT_BYTES
    local_namespace_limit = 4 * MAX_OUTPUT_BYTES


def _environment(*, autoescape: bool) -> Environment:
    environment = _BoundedEnvironment(autoescape=autoescape)
    for name in ("include", "render"):
        del environment.tags[name]
    return environment


_TEXT, _HTML = _environment(autoescape=False), _environment(autoescape=True)


def parse(source: str, *, is_html: bool) -> BoundTemplate:
    _check_markup(source)
    try:
        return (_HTML if is_html else _TEXT).from_string(source)
    except (LiquidError, RecursionError) as error:
        raise _problem(error, source) from None


def variables_of(template: BoundTemplate) -> list[str]:
    """Return the variables that it needs from outside. Refuse a filter that does not exist."""
    try:
        analysis = template.analyze(include_partials=False)
    except (LiquidError, RecursionError) as error:
        raise _problem(error, "") from None
    if unknown := sorted(analysis.filters.keys() - template.env.filters.keys()):
        raise TemplateProblem(f"there is no filter {unknown[0][:80]!r}")
    return list(map(str, analysis.globals))


def _check_markup(source: str) -> None:
    """The library's patterns take quadratic time on markup that is left open."""
    if Counter(_RAW.findall(source)).total() > MAX_RAW_BLOCKS:
        raise TemplateProblem(f"it has more than {MAX_RAW_BLOCKS} raw blocks")
    position = count = searches = 0
    while opener := _OPENER.search(source, position):
        if (raw := _RAW.match(source, opener.start())) and (
            end := re.compile(rf"\{{%-?\s{{0,100}}end{raw[1]}").search(source, raw.end())
        ):
            position = end.end()
            continue
        closer, start = "}}" if opener[0] == "{{" else "%}", opener.end()
        if (position := source.find(closer, start, start + MAX_TAG_LENGTH)) < 0:
            line = source.count("\n", 0, start) + 1
            raise TemplateProblem(f"line {line}: {opener[0]} is not closed by {closer}")
        if _LONG_SPACE.search(source, start, position):
            raise TemplateProblem("a tag has more than 100 spaces in a row")
        if (count := count + 1) > MAX_TAGS:
            raise TemplateProblem(f"it has more than {MAX_TAGS:,} tags")
        if (searches := searches + source.count("contains", start, position)) > MAX_SEARCHES:
            raise TemplateProblem(f"it uses contains more than {MAX_SEARCHES} times")


def render(
    template: BoundTemplate, values: Mapping[str, Any], deadline: float, *, quick: bool
) -> str:
    """Raise `TooSlow` at `deadline`, which is on this thread's CPU clock.

    A `quick` rendering also raises it in place of any step that could hold the event loop.
    """
    context, output = _TimedContext(template, globals=values), LimitedStringIO(MAX_OUTPUT_BYTES)
    context.deadline, context.quick, context.steps = deadline, quick, 0
    try:
        template.render_with_context(context, output)
    except TemplateProblem:
        raise
    except Exception as error:  # filters raise whatever Python does for an odd value
        raise _problem(error, "") from None
    return output.getvalue()


class _TimedContext(RenderContext):
    deadline: float
    quick: bool
    steps: int

    @property
    def disabled_tags(self) -> list[str]:
        """Every node reads this before it renders, which makes it the place to look at the time."""
        self._step()
        return []

    @disabled_tags.setter
    def disabled_tags(self, _: object) -> None:
        pass

    def get(self, *path: Any, **options: Any) -> object:
        """A chain of conditions is one node, so looking up a variable counts as a step too."""
        self._step()
        return super().get(*path, **options)

    def _step(self) -> None:
        self.steps += 1
        if not self.steps % 8:
            self._check_time()

    def _check_time(self) -> None:
        if thread_time() > self.deadline:
            raise TooSlow("it takes too long to render")
        if not self.quick:
            stop_if_cancelled()

    def filter(self, name: str, token: Token | None) -> Callable[..., object]:
        apply = super().filter(name, token)

        def bounded(*values: Any, **options: Any) -> object:
            size = sum(map(_size, values))
            if self.quick and size > QUICK_VALUE_SIZE:
                raise TooSlow
            if size > _SMALL_INPUT.get(name, MAX_VALUE_SIZE) or _would_swell(name, *values):
                raise TemplateProblem(f"the input of {name} is too large")
            result = apply(*values, **options)
            if _size(result) > MAX_VALUE_SIZE:
                raise TemplateProblem(f"the result of {name} is too large")
            self._check_time()
            return result

        return bounded


def _size(value: object) -> float:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, int):
        return 1 if abs(value) < MAX_NUMBER else float("inf")
    if isinstance(value, dict):
        return sum(map(_size, value.items()))
    if isinstance(value, list | tuple | range):
        return len(value) + sum(map(_size, value)) if len(value) <= MAX_ITEMS else float("inf")
    return 1


def _would_swell(name: str, left: object = "", *arguments: object) -> bool:
    """Tell whether a filter would make something huge in one step."""
    texts = (
        [str(each) for each in arguments] if name in ("replace", "join", "date", "round") else []
    )
    if name == "replace" and len(texts) > 1:
        return str(left).count(texts[0]) * len(texts[1]) > MAX_VALUE_SIZE
    if name == "join" and texts and isinstance(left, list | tuple | range | str):
        return len(left) * len(texts[0]) > MAX_VALUE_SIZE
    if name == "round":
        return any(len(text) > 3 for text in texts)
    return name == "date" and any(map(_FIELD_WIDTH.search, texts))


def _problem(error: Exception, source: str) -> TemplateProblem:
    if not isinstance(error, LiquidError):
        return TemplateProblem(f"it cannot be rendered ({type(error).__name__})")
    line = source.count("\n", 0, error.token.start_index) + 1 if source and error.token else None
    return TemplateProblem(f"{f'line {line}: ' if line else ''}{str(error.message)[:200]}")
