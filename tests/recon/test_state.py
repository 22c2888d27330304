import copy
import pickle

import numpy as np
import pytest

from fedgrove import recon
from tests.recon.linear import CLIENTS, training
from tests.recon.ratings import factorization, run, users

USERS = users(4)


@pytest.fixture
def process():
    return training(factorization, server_optimizer_fn=recon.build_adam(0.05))


def test_a_saved_run_resumes_exactly(process, tmp_path):
    halfway = run(process, USERS, 2, process.initialize(np.int64(5)))
    halfway.save(tmp_path / "state")
    expected = run(process, USERS, 4, process.initialize(5))
    another = training(factorization, server_optimizer_fn=recon.build_adam(0.05))
    for kept in (recon.LearningState.load(tmp_path / "state"), pickle.loads(pickle.dumps(halfway))):
        np.testing.assert_equal(vars(run(another, USERS, 2, kept)), vars(expected))


def test_another_seed_gives_another_run_from_the_same_globals(process):
    first = process.initialize(1)
    second = process.set_model_weights(process.initialize(2), process.get_model_weights(first))
    ends = [run(process, USERS, 1, state).global_model_weights for state in (first, second)]
    assert not np.array_equal(ends[0]["item_factors"], ends[1]["item_factors"])


def test_a_state_is_never_changed_and_holds_no_locals(process):
    state = run(process, USERS, 1)
    before = copy.deepcopy(state)
    process.next(state, USERS)
    process.get_model_weights(state)["item_bias"] += 1
    np.testing.assert_equal(vars(state), vars(before))
    assert b"user_" not in pickle.dumps(state)


def test_training_goes_on_from_weights_that_were_set():
    process = training()
    state, _ = process.next(process.set_model_weights(process.initialize(), {"w": 1.2}), CLIENTS)
    assert process.get_model_weights(state) == {"w": pytest.approx(1.8048)}


def test_the_state_of_another_optimizer_is_refused(process):
    with pytest.raises(ValueError, match="server_optimizer_fn"):
        process.next(training(factorization).initialize(), USERS)


@pytest.mark.parametrize("write", [lambda f: np.savez(f, w=1), lambda f: f.write(b"text")])
def test_some_other_file_is_refused(tmp_path, write):
    with (tmp_path / "other").open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match="other is not a file that"):
        recon.LearningState.load(tmp_path / "other")
