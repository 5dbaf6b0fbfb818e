import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn
from torch.ao.nn import quantized
from torch.nn import functional

import progverify
from tests.importers.controllers import ENUM_SPEC, import_model, predict_imported, sample_rows


@pytest.fixture(autouse=True)
def seed_torch():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_sequential_module_matches_its_forward(dtype, tolerance):
    shared = nn.Linear(4, 4)
    for tensor in list((normalization := nn.BatchNorm1d(3, eps=0.1)).state_dict().values())[:4]:
        tensor.uniform_(0.5, 2)
    module = nn.Sequential(
        *(nn.Flatten(), normalization, nn.LeakyReLU(0.2)),
        nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Dropout()),
        *(shared, nn.Tanh(), shared, nn.Hardtanh(-0.2, 0.3), nn.Sigmoid(), nn.Identity()),
        nn.Linear(4, 2, bias=False),
    )
    expected = module.to(dtype).eval()(torch.tensor(sample_rows(), dtype=dtype)).numpy(force=True)
    assert predict_imported(module, sample_rows()) == pytest.approx(expected, abs=tolerance)


def test_module_with_softmax_selects_the_most_probable_enum_value():
    module = nn.Sequential(nn.Linear(3, 3), nn.Softmax(dim=-1))
    indices = module(torch.tensor(sample_rows()).float()).argmax(1)
    expected = [["left", "stay", "right"][index] for index in indices]
    assert predict_imported(module, sample_rows(), ENUM_SPEC).ravel().tolist() == expected


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.output, self.limit, self.activation = nn.Linear(4, 2), 2, torch.tanh
        self.hidden = nn.ModuleList([nn.Linear(3, 4), nn.Linear(4, 4)])
        self.rectifier, self.identity = nn.ReLU(inplace=True), nn.Identity()
        self.register_buffer("mean", torch.randn(3))

    def encode(self, x):
        for layer in self.hidden[:-1]:
            x = functional.leaky_relu(layer(x), 0.1)
        x += self.rectifier(self.hidden[-1](x))
        return 1 - x.sigmoid() / 3

    def forward(self, x, scale=None):
        x = self.encode(torch.clamp(self.mean - x, min=-1))
        if scale is not None:
            x = x * scale
        return -self.limit * self.activation(self.output(functional.relu(-x + 0.85))).clip(
            -0.5, 0.5
        )


def test_module_with_its_own_forward_matches_it():
    module = nn.Sequential(Actor()).double()
    expected = module(torch.tensor(sample_rows())).numpy(force=True)
    assert np.ptp(expected, axis=0).all()
    assert predict_imported(module, sample_rows()) == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return x if x else -x", "a condition or comparison"),
        ("return x if x == 0 else -x", "a condition or comparison"),
        ("return x if isinstance(x, torch.Tensor) else -x", "`isinstance`"),
        ("return x + torch.rand(1)", "`torch.rand`"),
        ("return x if np.random.rand() < 1e-9 else -x", "`np`"),
        ("self.limit += 1; return x", "STORE_ATTR"),
        ("try: return x.abs()\n except Exception: return x", "`try`"),
        ("return self.rectifier(self.identity(x)) + x", "in-place"),
        ("y = x; x *= 2; return y", "in-place"),
        ("return x.relu_()", "`Tensor.relu_`"),
        ("return x.softmax(1) * 2", "softmax is supported only"),
        ("return x.softmax(0)", "`dim` = 0"),
        ("return x + self.hidden[0](x)", "sizes 3 and 4"),
        ("return x, x", "one tensor"),
    ],
)
def test_forward_that_cannot_be_traced_exactly_is_rejected(body, message):
    exec(f"def forward(self, x):\n {body}", namespace := {"torch": torch, "np": np})
    with pytest.raises(progverify.InputError, match=message):
        import_model(type("Policy", (Actor,), {"forward": namespace["forward"]})())


class ScaledLinear(nn.Linear):
    def forward(self, rows):
        return 2 * super().forward(rows)


def build_hooked_module():
    (module := nn.Sequential(nn.Linear(3, 2)))[0].register_forward_hook(lambda *_: None)
    return module


@pytest.mark.parametrize(
    ("build_module", "message"),
    [
        (lambda: nn.Sequential(nn.Linear(3, 2), nn.GELU()), "`GELU` cannot"),
        (lambda: ScaledLinear(3, 2), r"`ScaledLinear\.forward` is overridden"),
        (lambda: nn.Sequential(nn.Linear(3, 2), nn.Dropout()), "training mode"),
        (lambda: nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), "training mode"),
        (
            lambda: nn.Sequential(
                nn.Linear(3, 2), nn.BatchNorm1d(2, track_running_stats=False)
            ).eval(),
            "without running statistics",
        ),
        (build_hooked_module, "`Linear` at `0` has a forward hook"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), "`ParametrizedLinear`"),
        (lambda: nn.Sequential(nn.Softmax(1), nn.Linear(3, 2)), "only as the last layer"),
        (lambda: nn.Sequential(nn.Linear(3, 2), quantized.ReLU6()), r"quantized.*\.ReLU6` cannot"),
        (lambda: nn.Linear(3, 2).half(), "float16"),
        (lambda: nn.Sequential(nn.Linear(3, 4), nn.Linear(3, 2)), "do not fit 4 inputs"),
    ],
)
def test_unsupported_module_is_rejected_by_name(build_module, message):
    with pytest.raises(progverify.InputError, match=message):
        import_model(build_module())


def test_global_forward_hook_is_rejected():
    with (
        nn.modules.module.register_module_forward_hook(lambda *_: None),
        pytest.raises(progverify.InputError, match="global forward hook"),
    ):
        import_model(nn.Linear(3, 2))


BOX = spaces.Box(np.float32([-0.3, 0]), np.float32([0.2, 5]))


class StaticEnvironment(gymnasium.Env):
    observation_space = spaces.Box(-2, 2, (3,))

    def __init__(self, action_space=BOX):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return np.ones(3, np.float32), {}


def build_agent(algorithm, environment, policy_options=None, **options):
    if algorithm in (DQN, SAC, TD3):
        options["buffer_size"] = 1
    policy_options = {"net_arch": [5]} | (policy_options or {})
    agent = algorithm("MlpPolicy", environment, policy_kwargs=policy_options, **options)
    for parameter in agent.policy.parameters():
        nn.init.normal_(parameter, std=0.7)
    return agent


@pytest.mark.parametrize(
    ("algorithm", "action_space", "options"),
    [
        (PPO, BOX, {}),
        (PPO, BOX, {"use_sde": True, "policy_options": {"squash_output": True}}),
        (PPO, spaces.MultiDiscrete([2, 3]), {}),
        (A2C, spaces.Discrete(3), {"policy_options": {"share_features_extractor": False}}),
        (A2C, spaces.MultiBinary(2), {}),
        (DQN, spaces.Discrete(3), {}),
        (SAC, BOX, {}),
        (SAC, BOX, {"use_sde": True}),
        (TD3, BOX, {}),
    ],
)
def test_agent_matches_predict_on_normalized_observations(algorithm, action_space, options):
    environment = VecNormalize(DummyVecEnv([lambda: StaticEnvironment(action_space)]), clip_obs=1.5)
    environment.obs_rms.update(sample_rows(9, 5) * [1, 0.2, 3] + 0.5)
    agent, rows = build_agent(algorithm, environment, **options), sample_rows()
    expected = agent.predict(environment.normalize_obs(rows), deterministic=True)[0]
    expected = expected.reshape(len(rows), -1)
    actual = predict_imported(agent, rows, output_count=expected.shape[1])
    assert actual == pytest.approx(expected, abs=1e-5)


def test_loaded_agent_without_its_normalization_is_rejected(tmp_path):
    agent = build_agent(PPO, VecNormalize(DummyVecEnv([StaticEnvironment])))
    agent.learn(0).save(tmp_path / "agent.zip")
    with pytest.raises(progverify.InputError, match="statistics are not attached"):
        import_model(PPO.load(tmp_path / "agent.zip"))
    with pytest.raises(progverify.InputError, match="is a pickle"):
        import_model(tmp_path / "agent.zip")
    assert "without VecNormalize" in import_model(agent.policy).comparison.reference


class DoublingExtractor(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class NegatedAction(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(-action)


class OpaqueVecEnv(DummyVecEnv):
    def step_wait(self):
        raise NotImplementedError


def wrap_second_environment(inner):
    return DummyVecEnv([StaticEnvironment, lambda: NegatedAction(inner)])


def test_wrappers_that_change_only_rewards_or_episodes_are_accepted():
    environment = gymnasium.wrappers.ClipReward(gymnasium.make("Pendulum-v1"), 0, 1)
    assert import_model(build_agent(PPO, environment)).comparison.sample_count


class RandomizedPPO(PPO):
    def predict(self, observation, **_):
        return super().predict(observation)


@pytest.mark.parametrize(
    ("algorithm", "wrap_environment", "policy_options", "message"),
    [
        (RandomizedPPO, None, {}, r"`RandomizedPPO\.predict`"),
        (PPO, None, {"features_extractor_class": DoublingExtractor}, r"Extractor\.forward`"),
        (PPO, None, {"activation_fn": nn.ELU}, "`ELU` cannot"),
        (PPO, gymnasium.wrappers.NormalizeObservation, {}, "`NormalizeObservation`"),
        (PPO, wrap_second_environment, {}, "`NegatedAction`"),
        (PPO, lambda inner: OpaqueVecEnv([lambda: inner]), {}, "`OpaqueVecEnv"),
        (PPO, lambda inner: VecFrameStack(DummyVecEnv([lambda: inner]), 1), {}, "`VecFrameStack`"),
    ],
)
def test_unsupported_agent_is_rejected_by_name(
    algorithm, wrap_environment, policy_options, message
):
    environment = wrap_environment(StaticEnvironment()) if wrap_environment else StaticEnvironment()
    with pytest.raises(progverify.InputError, match=message):
        import_model(build_agent(algorithm, environment, policy_options))
