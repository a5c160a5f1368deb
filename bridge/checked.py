"""Values from a user, checked so that what is wrong with them is said in one sentence."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, NoReturn, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic._internal._model_construction import ModelMetaclass

from nexttake.bridge.errors import NexttakeError

_ON_OR_OFF = object()
Switch = Annotated[int, Field(ge=0, le=1), _ON_OR_OFF]


class _Absent:
    def __get__(self, *_: object) -> NoReturn:
        raise AttributeError


class _WithoutRegister(ModelMetaclass):
    """`register` is the musician's word, but pydantic would take ABCMeta's method of that name for its default."""

    register = _Absent()


class Checked(BaseModel, metaclass=_WithoutRegister):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_only_for_a_switch(cls, value: Any, info: ValidationInfo) -> Any:
        """Elsewhere it would pass for 1."""
        if isinstance(value, bool) and _ON_OR_OFF not in cls.model_fields[str(info.field_name)].metadata:
            raise ValueError("it should be a number or text")
        return value

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise explained(error, cls, where) from None


def explained(error: ValidationError, model: type[BaseModel], where: str) -> NexttakeError:
    fault = error.errors()[0]
    name = str(fault["loc"][0]) if fault["loc"] else ""
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    if fault["type"] == "extra_forbidden":
        options = [key for key, field in model.model_fields.items() if not field.is_required()]
        close = get_close_matches(name.lower(), options, 1)
        cure = f"did you mean {close[0]}?" if close else f"choose from {', '.join(options)}."
        return NexttakeError(f"Unknown option {name[:80]!r}{where}; {cure}")
    if fault["type"] == "missing":
        required = ", ".join(key for key, field in model.model_fields.items() if field.is_required())
        return NexttakeError(f"The argument {name} is missing{where}; send {required}.")
    if not name:
        return NexttakeError(f"{reason}{where}.")
    return NexttakeError(f"{name} cannot be {repr(fault['input'])[:200]}{where}: {reason[0].lower()}{reason[1:]}.")
