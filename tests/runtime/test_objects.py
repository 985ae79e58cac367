import sys
import types

import pytest

from tracer import _native


def test_swap_handled_sets_what_a_bare_raise_and_a_new_exception_see():
    error = KeyError("handled")
    assert _native.swap_handled(error) is None
    try:
        assert sys.exception() is error
        with pytest.raises(ValueError) as caught:
            raise ValueError
        assert caught.value.__context__ is error
    finally:
        assert _native.swap_handled(None) is error
    assert sys.exception() is None


def test_swap_handled_does_not_look_through_a_generators_entry():
    def generator():
        yield _native.swap_handled(None), sys.exception()

    try:
        raise KeyError
    except KeyError as error:
        assert next(generator()) == (None, error)


def test_a_new_frame_serves_a_traceback():
    code, scope = compile("pass", "somewhere.py", "exec"), {}
    frame = _native.new_frame(code, scope)
    assert frame.f_code is code and frame.f_globals is scope
    assert types.TracebackType(None, frame, 0, 7).tb_frame is frame


def test_type_lookup_binds_nothing_and_ignores_the_metaclass():
    class Base:
        method = classmethod(len)

    class Derived(Base):
        pass

    assert _native.type_lookup(Derived, "method", None) is vars(Base)["method"]
    assert _native.type_lookup(Derived, "mro", "default") == "default"


def test_instance_dict_is_the_real_one():
    class Secretive:
        __dict__ = property(lambda self: {})

    instance = Secretive()
    instance.x = 1
    assert _native.instance_dict(instance) == {"x": 1}
    assert _native.instance_dict(1) is None
    assert "__add__" in _native.instance_dict(int)


@pytest.mark.parametrize(
    "name, args",
    [
        ("swap_handled", (KeyError,)),
        ("swap_handled", ()),
        ("new_frame", (len, {})),
        ("new_frame", (compile("", "", "exec"), [])),
        ("type_lookup", (1, "x", None)),
        ("type_lookup", (int, 1, None)),
        ("instance_dict", (1, 2)),
        ("call_hooked", (None, len, (), None)),
        ("call_hooked", (len, len, [], None)),
        ("call_unhooked", (len, (), [])),
        ("call_unhooked", (len,)),
        ("first_match", ((), [])),
        ("first_match", ([()], [])),
        ("first_match", ([(len,)], [])),
        ("first_match", ([], None)),
        ("bind_tensors", ((), None)),
        ("bind_tensors", ((int,) * 8, (1,))),
        ("bind_modes", (len, ())),
        ("bind_modes", (len, (1,))),
        ("Checker", ([], (), (), None)),
    ],
)
def test_wrong_arguments_raise(name, args):
    with pytest.raises(TypeError):
        getattr(_native, name)(*args)
