import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from oracles import UNIT_PAIRS, make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.models.units import UNIT_TYPES, Bernoulli


@pytest.mark.parametrize("layers", UNIT_PAIRS.values(), ids=UNIT_PAIRS)
def test_save_and_load_preserve_structure_and_values(tmp_path, layers):
    machine = make_random_machine(*layers)
    strided = machine.replace(weights=(np.asfortranarray(machine.weights[0]),))
    for model in (strided, (machine, machine), hs.unroll(machine, 2)):
        hs.save(tmp_path / "model", model)
        loaded = hs.load(tmp_path / "model")
        assert jax.tree.structure(loaded) == jax.tree.structure(model)
        assert jax.tree.all(jax.tree.map(np.array_equal, loaded, model))
    assert (hs.to_numpy(machine)["weights.0"] == machine.weights[0]).all()


def test_truncated_foreign_and_newer_files_raise_an_input_error(tmp_path):
    hs.save(path := tmp_path / "model", make_random_machine(4, 3))
    arrays = {"x": np.ones(1)}
    unknown_type = {"version": 1, "model": {"type": "os.system", "fields": {}}}
    for content, message in [
        (path.read_bytes()[:-5], "truncated"),
        (b"\x80\x04N.", "not a safetensors file"),
        (safetensors.numpy.save(arrays), "not written by hsrbm_jax"),
        (safetensors.numpy.save(arrays, {"hsrbm_jax": '{"version": 99}'}), "version 99, newer"),
        (safetensors.numpy.save(arrays, {"hsrbm_jax": json.dumps(unknown_type)}), "does not hold a model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(hs.InputError, match=message):
            hs.load(path)


def test_a_unit_type_that_is_registered_after_import_is_saved_and_loaded(tmp_path, monkeypatch):
    class Binomial(Bernoulli):
        pass

    machine = hs.rbm(jnp.ones((3, 2)), jnp.zeros(3), jnp.zeros(2))
    machine = machine.replace(layers=(Binomial(jnp.arange(3.0)), machine.layers[1]))
    with pytest.raises(hs.InputError, match="cannot save a Binomial"):
        hs.save(tmp_path / "model", machine)
    monkeypatch.setitem(UNIT_TYPES, "binomial", Binomial)
    hs.save(tmp_path / "model", machine)
    visible = hs.load(tmp_path / "model").layers[0]
    assert (type(visible), visible.bias.tolist()) == (Binomial, [0, 1, 2])
