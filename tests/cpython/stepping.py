"""The meaning of each instruction, written as directly as possible, to bring a frame to any instruction."""

import inspect
from types import CellType, FunctionType

from tracer import _native
from tracer.cpython.decode import decode
from tracer.cpython.frames import bind_arguments, call_with_locals, cell_content
from tracer.cpython.instructions import Marker, Op
from tracer.cpython.reentry import resume


def new_slots(routine, function, args):
    if hasattr(function, "__self__"):
        args = (function.__self__, *args)
    parameters = bind_arguments(routine.code, "f", function.__defaults__, function.__kwdefaults__, args, {})
    closure = function.__closure__ or ()
    return [*parameters, *[Marker.UNBOUND] * (len(routine.slot_names) - len(parameters) - len(closure)), *closure]


def from_start(function, *args):
    routine = decode(function.__code__)
    return resume(routine, function.__globals__, 0, new_slots(routine, function, args), [], None)


def is_implicit(callee):
    """Whether it is a function that the user didn't write: an intrinsic, a comprehension or a scope of annotations."""
    if type(callee) is not FunctionType or not callee.__code__.co_flags & inspect.CO_OPTIMIZED:
        return False
    return callee.__module__.startswith("tracer.") or callee.__name__.endswith("comp>") or "generic " in callee.__name__


class Stop(Exception):
    """The next instruction is one that is left to `resume`."""


class Stepper:
    def __init__(self, routine, function, args):
        self.routine, self.globals = routine, function.__globals__
        self.slots, self.stack = new_slots(routine, function, args), []
        self.pc, self.handled = 0, None

    def take(self, count):
        return [self.stack.pop() for _ in range(count)][::-1]

    def call(self, callee, args, kwargs):
        if is_implicit(callee):
            callee, args = lambda *call: from_start(*call).value, (callee, *args)
        previous = _native.swap_handled(self.handled)
        try:
            result = call_with_locals([(self.routine, self.pc, self.globals, self.slots)], callee, tuple(args), kwargs)
        except BaseException as error:
            result, self.error = None, error
        _native.swap_handled(previous)
        return result

    def step(self):
        """Runs an instruction. Returns the exception if it raises one that no handler takes."""
        instruction = self.routine.instructions[self.pc]
        self.error = None
        target = self.execute(instruction.op, instruction.arg, self.stack, self.slots)
        if self.error is None:
            self.pc = self.pc + 1 if target is None else target
        elif (handler := instruction.handler) is not None:
            self.stack[handler.depth :] = [None] * handler.lasti + [self.error]
            self.pc, self.error = handler.target, None
        return self.error

    def execute(self, op, arg, stack, slots):
        match op:
            case Op.CONST:
                stack.append(arg)
            case Op.LOAD if slots[arg] is not Marker.UNBOUND:
                stack.append(slots[arg])
            case Op.LOAD_RAW:
                stack.append(slots[arg])
            case Op.STORE:
                slots[arg] = stack.pop()
            case Op.MAKE_CELL:
                slots[arg] = CellType() if slots[arg] is Marker.UNBOUND else CellType(slots[arg])
            case Op.LOAD_CELL if cell_content(slots[arg]) is not Marker.UNBOUND:
                stack.append(slots[arg].cell_contents)
            case Op.STORE_CELL:
                slots[arg].cell_contents = stack.pop()
                if slots[arg].cell_contents is Marker.UNBOUND:
                    del slots[arg].cell_contents
            case Op.LOAD_GLOBAL if arg in (names := self.globals["__builtins__"] | self.globals):
                stack.append(names[arg])
            case Op.GLOBALS:
                stack.append(self.globals)
            case Op.POP:
                stack.pop()
            case Op.COPY:
                stack.append(stack[-arg])
            case Op.SWAP:
                stack[-1], stack[-arg] = stack[-arg], stack[-1]
            case Op.TUPLE | Op.LIST:
                stack.append(tuple(self.take(arg)) if op is Op.TUPLE else self.take(arg))
            case Op.SPREAD:
                assert type(stack[-1]) is tuple and len(stack[-1]) == arg
                stack += stack.pop()[::-1]
            case Op.JUMP:
                return arg
            case Op.JUMP_IF_TRUE | Op.JUMP_IF_FALSE:
                assert type(stack[-1]) is bool
                return arg if stack.pop() == (op is Op.JUMP_IF_TRUE) else None
            case Op.JUMP_IF_EXHAUSTED:
                return arg if stack[-1] is Marker.EXHAUSTED else None
            case Op.APPLY:
                stack.append(self.call(arg[0], self.take(arg[1]), {}))
            case Op.CALL:
                keywords = dict(zip(arg[1], self.take(len(arg[1]))))
                callee, *args = (each for each in self.take(arg[0] - len(keywords) + 2) if each is not Marker.NULL)
                stack.append(self.call(callee, args, keywords))
            case Op.CALL_UNPACKED:
                callee, args, keywords = (each for each in self.take(4) if each is not Marker.NULL)
                assert type(args) is tuple and type(keywords) is dict
                stack.append(self.call(callee, args, keywords))
            case Op.RAISE:
                self.call(exec, ("raise error", {"error": stack.pop()}), {})
            case Op.RERAISE:
                self.error = stack.pop()
            case Op.ENTER_HANDLER:
                stack.insert(-1, self.handled)
                self.handled = stack[-1]
            case Op.LEAVE_HANDLER:
                self.handled = stack.pop()
            case _:
                raise Stop
