import pytest

from vllm_fleet.inspection.checks.symbols import TORCH_SYMBOL, demangled


@pytest.mark.parametrize(
    "name",
    [
        "_ZN3c104cuda20getCurrentCUDAStreamEa",
        "_ZNK2at10TensorBase8data_ptrIfEEPT_v",
        "_ZNKR3c106IValue8toTensorEv",
        "_ZN4c10d4Work4waitEv",
        "_ZN5torch7LibraryD1Ev",
        "_ZN6caffe28TypeMeta13typeMetaDatasEv",
        "_ZTVN3c105ErrorE",
        "_ZTIN5torch8autograd4NodeE",
        "_ZThn16_N5torch2nn6ModuleD1Ev",
        "_ZTv0_n24_N5torch2nn6ModuleD1Ev",
        "_ZGVZN3c1010Dispatcher9singletonEvE1s",
        "_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb",
        "_Z16THPVariable_WrapRKN2at10TensorBaseE",
        "THPVariableClass",
        "aoti_torch_get_dim",
        "torch_call_dispatcher",
    ],
)
def test_symbols_of_pytorch(name):
    assert TORCH_SYMBOL.match(name.encode())


@pytest.mark.parametrize(
    "name",
    [
        "",
        "atoi",
        "torchvision_init",
        "_Z8rms_normRN2at6TensorE",
        "_ZNSt6vectorIN2at6TensorEED1Ev",
        "_ZN3atx1fEv",
    ],
)
def test_symbols_of_others(name):
    assert not TORCH_SYMBOL.match(name.encode())


def test_a_name_is_shown_as_in_the_source():
    assert demangled("_ZN3c104cuda20getCurrentCUDAStreamEa") == "c10::cuda::getCurrentCUDAStream(signed char)"
    assert demangled("_ZTVN3c105ErrorE") == "vtable for c10::Error"


@pytest.mark.parametrize("name", ["aoti_torch_get_dim", "i", "_ZN3c10", "_ZN3c10\0", "_Z\udcff"])
def test_what_cannot_be_demangled_is_unchanged(name):
    assert demangled(name) == name


def test_a_name_that_doubles_with_every_argument_is_left_mangled():
    name = "_ZN3c101fE1p" + "".join(f"S0_IS{digit}_S{digit}_E" for digit in "0123456789ABCDEF")
    assert demangled(name) == name
