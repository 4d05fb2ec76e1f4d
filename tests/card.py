"""A simulated CUDA card: CPU tensors with a mark on their storage, under CUDA's rules.

It finds tensors and generators on the wrong device, and graphs that would not replay what they
should. It knows nothing of kernels, streams, memory or speed.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from pbrl.compute import gpu_trial

_CUDA = torch.device("cuda", 0)
_READS = {"item", "tolist", "__float__", "__int__", "__bool__", "__index__"}
_SHAPED_BY_VALUES = {"nonzero", "masked_select", "_unique2", "unique_dim", "equal"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # With indices on either.


class CudaError(RuntimeError):
    """What a real card would refuse."""


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _is_marked(tensor):
    return "on_card" in vars(tensor.untyped_storage())


def _alias(value):
    """A graph holds on to memory, and not to the tensors that pointed there."""
    if isinstance(value, list | tuple):
        return [_alias(each) for each in value]
    return value.detach() if isinstance(value, Tensor) else value


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        made = super().__new__(cls)
        made.on_card = torch.device(device).type == "cuda"
        return made

    def __init__(self, device="cpu"):
        pass


class _Graph:
    def __init__(self):
        self.calls = []  # Each operation, its arguments, and where its new results go.
        self.before = {}  # By id, each storage that the capture may have written, and a copy.

    def replay(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.inference_mode():
            for operation, arguments, options, places in self.calls:
                results = list(_tensors([operation(*arguments, **options)]))
                for number, place in places.items():
                    place.copy_(results[number])


class Card:
    """While it is entered, torch has a GPU. The lists have the bytes of each copy so far."""

    def __init__(self):
        self.to_host, self.to_card = [], []  # The host waits for the card at each of the former.
        self.graph = None  # The one that is being captured.
        self.makes_on_card = False  # Where the call in progress puts new tensors,
        self.is_moving = False  # and whether it has been told to, wherever its inputs are.

    def __enter__(self):
        stream = SimpleNamespace(wait_stream=lambda other: None)
        cuda = {
            "is_available": lambda: True,
            "get_device_name": lambda device=None: "simulated",
            "manual_seed_all": lambda seed: None,  # It draws from the CPU's generator.
            "synchronize": lambda: None,
            "Stream": lambda: stream,
            "current_stream": lambda: stream,
            "stream": nullcontext,
            "CUDAGraph": _Graph,
            "graph": self._capturing,
            "is_current_stream_capturing": lambda: self.graph is not None,
        }
        self._undo = stack = ExitStack()
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(patch("pbrl.compute.device._WARM_UP_CALLS", 1))  # It has no caches.
        stack.enter_context(patch.object(torch, "Generator", _Generator))
        stack.enter_context(patch.object(torch.backends.cuda, "matmul", SimpleNamespace()))
        stack.enter_context(_Calls(self))
        stack.enter_context(_Operations(self))
        gpu_trial.trouble.cache_clear()
        stack.callback(gpu_trial.trouble.cache_clear)
        return self

    def __exit__(self, *_):
        self._undo.close()

    def copy(self, tensor, *, to_card):
        """Note a copy between the host and the card, which no graph can hold."""
        if self.graph:
            raise CudaError("operation not permitted when stream is capturing")
        (self.to_card if to_card else self.to_host).append(tensor.nbytes)

    @contextmanager
    def _capturing(self, graph, stream=None):
        """A real capture computes nothing. This one has to, and then takes it all back."""
        self.graph = graph
        try:
            yield
        finally:
            self.graph = None
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.inference_mode():
            for storage, copy in graph.before.values():
                storage.copy_(copy)
            for *_, places in graph.calls:
                for place in places.values():
                    place.fill_(torch.nan if place.is_floating_point() else 0)


class _Calls(TorchFunctionMode):
    """What Python sees: the devices of tensors, and the calls that name a device."""

    def __init__(self, card):
        super().__init__()
        self._card = card

    def __torch_function__(self, function, types, arguments=(), options=None):
        card, name, options = self._card, getattr(function, "__name__", ""), dict(options or {})
        is_on_card = any(map(_is_marked, _tensors([*arguments, *options.values()])))
        if name == "__get__" and is_on_card:
            answers = {"device": _CUDA, "is_cuda": True, "is_cpu": False}
            if (attribute := function.__self__.__name__) in answers:
                return answers[attribute]
        if is_on_card and name in ("numpy", "__array__"):
            raise CudaError("can't convert cuda:0 device type tensor to numpy")
        if is_on_card and name in _READS:
            card.copy(arguments[0], to_card=False)

        device = options.get("device")
        if name in ("to", "cpu", "cuda") and isinstance(arguments[0], Tensor):
            tensor, dtype, device = arguments[0], None, name
            must_copy = options.pop("copy", False)
            if name == "to":
                device, dtype, *_ = torch._C._nn._parse_to(*arguments[1:], **options)
                if other := list(_tensors(arguments[1:])):
                    device = _CUDA if _is_marked(other[0]) else "cpu"
            is_on_card = _is_marked(tensor)
            moves = device is not None and (torch.device(device).type == "cuda") != is_on_card
            function, arguments = Tensor.to, (tensor, dtype or tensor.dtype)
            options = {"copy": must_copy or moves}
        elif device is not None and name != "_parse_to" and isinstance(function, _BUILT_IN):
            options["device"] = "cpu"
        else:
            device = None
        wants_card = is_on_card if device is None else torch.device(device).type == "cuda"
        generator = options.get("generator")
        if generator is not None and getattr(generator, "on_card", False) != wants_card:
            raise CudaError("expected a generator of the tensor's device")

        card.makes_on_card, card.is_moving = wants_card, wants_card != is_on_card
        try:
            result = function(*arguments, **options)
            if name in ("tensor", "as_tensor", "new_tensor") and wants_card != _is_marked(result):
                card.is_moving = True  # These make their tensor out of the dispatcher's sight.
                result = result.clone()
        finally:
            card.makes_on_card = card.is_moving = False
        return result


_BUILT_IN = (type(torch.zeros), type(Tensor.new_zeros))


class _Operations(TorchDispatchMode):
    """What the kernels see, in the backward pass too."""

    def __init__(self, card):
        super().__init__()
        self._card = card

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Else it imports the compiler, for seconds.

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        card, options, name = self._card, options or {}, operation.overloadpacket.__name__
        inputs = list(_tensors([*arguments, *options.values()]))
        on_host = [each for each in inputs if not _is_marked(each)]
        uses_card = len(on_host) < len(inputs)
        if uses_card:
            self._check(name, arguments, on_host)
        if card.graph and operation._schema.is_mutable:
            for storage in (each.untyped_storage() for each in inputs):
                card.graph.before.setdefault(id(storage), (storage, storage.clone()))

        result = operation(*arguments, **options)
        known = {id(each.untyped_storage()) for each in inputs}
        results = enumerate(_tensors([result]))
        new = {n: each for n, each in results if id(each.untyped_storage()) not in known}
        is_on_card = card.makes_on_card if card.is_moving or not inputs else uses_card
        for each in new.values():
            if is_on_card:
                each.untyped_storage().on_card = True
            if inputs and is_on_card != uses_card and not name.startswith("new_"):
                card.copy(each, to_card=is_on_card)
        changes = operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags
        if card.graph and is_on_card and (new or changes):
            # A number on the host is read once, as a Python number is.
            frozen = [x.clone() if any(x is y for y in on_host) else x for x in arguments]
            named, places = ({k: _alias(v) for k, v in each.items()} for each in (options, new))
            card.graph.calls.append((operation, _alias(frozen), named, places))
        return result

    def _check(self, name, arguments, on_host):
        card = self._card
        if name == "copy_":
            if on_host:
                card.copy(arguments[0], to_card=_is_marked(arguments[0]))
            return
        if name in _SHAPED_BY_VALUES:
            card.copy(arguments[0], to_card=False)
        if name in _INDEXING and _is_marked(arguments[0]):
            for index in _tensors(arguments[1]):
                if index.dtype == torch.bool or not _is_marked(index):
                    card.copy(index, to_card=not _is_marked(index))
                on_host = [each for each in on_host if each is not index]
        is_written = name.endswith("_") and any(each is arguments[0] for each in on_host)
        if is_written or any(each.dim() for each in on_host):  # Scalars may stay on the host.
            raise CudaError(f"{name}: expected all tensors to be on the same device")
