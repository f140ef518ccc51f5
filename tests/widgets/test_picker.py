import pytest
from toy_backends import Absent, Biased

import nnkit as nk
from nnkit.widgets import BackendPicker


def test_the_controls_describe_a_config():
    with BackendPicker("CpuRef") as picker:
        ethos = picker._rows["EthosnRef"]
        ethos.chosen.value = picker._rows["TosaRef"].chosen.value = True
        ethos.options.controls["EnableWinograd"].value = True
        ethos.later.click()
        picker.pin("conv_3", "CpuRef")
        winograd = nk.BackendOptions("EthosnRef", EnableWinograd=True)
        assert picker.config == nk.Config(["TosaRef", "EthosnRef", "CpuRef"], [winograd], {"conv_3": "CpuRef"})


def test_every_kind_of_option_gets_a_control_with_its_help(shown):
    options = nk.BackendOptions("Biased", Offset=3, Victim="x", Loud=True, Gain=0.5, Mode="fancy", Level=1)
    config = nk.Config(["CpuRef", "Biased"], options, reduce_fp32_to_fp16=True)
    with nk.dynamic_backends(Biased), BackendPicker(config) as picker:
        assert picker.config == config
        picker._rows["Biased"].unfolded.value = True
        assert "Steps added to the output. Takes an integer from 0 to 50." in shown(picker)


def test_dynamic_backends_come_and_go_with_their_pins():
    with BackendPicker("CpuRef") as picker:
        with nk.dynamic_backends(Biased):
            line = picker._rows["Biased"]
            line.chosen.value = True
            picker.pin("conv_1", "Biased")
            assert picker.config.backends == ("Biased", "CpuRef")
        assert picker.config == nk.Config("CpuRef")
        assert line.comm is None


def test_a_runtime_lends_its_backends_and_options_until_it_closes():
    with nk.dynamic_backends(Biased):
        runtime = nk.Runtime(nk.BackendOptions("Biased", Offset=7))
    with BackendPicker(["Biased", "CpuRef"], runtime=runtime) as picker:
        offset = picker._rows["Biased"].options.controls["Offset"]
        assert (offset.value, picker.config.options) == (7, ())
        offset.value = 0
        assert picker.config.options == (nk.BackendOptions("Biased", Offset=0),)
        runtime.close()
        assert "Biased" not in picker.available


def test_an_unavailable_backend_is_disabled_with_its_reason(shown):
    with nk.dynamic_backends(Absent), BackendPicker() as picker:
        assert picker._rows["Absent"].chosen.disabled
        assert "no &lt;b&gt;board&lt;/b&gt; is plugged in" in shown(picker)


def test_a_misspelt_backend_is_an_error():
    with pytest.raises(nk.NnkitError, match="Did you mean 'GpuAcc'"):
        BackendPicker(["gpuacc"])


def test_config_can_be_set_to_ids():
    with BackendPicker("CpuRef") as picker:
        picker.config = ["EthosnRef", "CpuRef"]
        assert picker.config == nk.Config(["EthosnRef", "CpuRef"])


def test_a_wrong_kind_of_runtime_is_named():
    with pytest.raises(nk.NnkitError, match="must be an"):
        BackendPicker(runtime="GpuAcc")
