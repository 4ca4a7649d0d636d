"""A made-up target never becomes healthy, so a deploy waits for all of its timeout. This keeps that short."""

import re

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    if not case.operation.path.endswith(("/deploy", "/rollback")) or not isinstance(case.body, dict):
        return
    schema = next(iter(case.operation.body)).definition["schema"]["properties"]["timeout"]
    text, seconds = schema["anyOf"]
    timeout = case.body.get("timeout", 30)
    # A bad timeout is left for the router to refuse.
    if isinstance(timeout, str):
        is_valid = re.fullmatch(text["pattern"], timeout) is not None
    else:
        is_valid = type(timeout) in (int, float) and timeout % 1 == 0 and seconds["minimum"] <= timeout <= seconds["maximum"]
    if is_valid:
        case.body = {**case.body, "timeout": "1ms"}
