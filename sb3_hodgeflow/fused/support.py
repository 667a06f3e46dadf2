"""Which models the fused update reproduces exactly. Anything customised goes to autograd."""

from itertools import chain
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_hodgeflow.common.networks import PotentialNetwork, QNetwork

# The methods that the fused update stands in for.
_REPLACED = ("_update", "_taken", "_next_values", "_step_q", "_steer")
_PLAIN_MODULES = (QNetwork, PotentialNetwork, FlattenExtractor, nn.Flatten, nn.Sequential, nn.Linear, nn.ReLU, nn.Tanh)
_ADAM_OPTIONS = ("weight_decay", "amsgrad", "maximize", "capturable", "differentiable")


def find_obstacle(model: Any) -> str | None:
    """Why the fused update cannot serve ``model``, or ``None`` if it can."""
    policy, space = model.policy, model.observation_space
    for name in _REPLACED:
        if not _is_ours(getattr(model, name)):
            return f"{type(model).__name__} overrides {name}"
    if not _is_ours(type(policy)) or any(callable(getattr(type(policy), name, None)) for name in vars(policy)):
        return f"the policy ({type(policy).__name__}) is customised"
    if isinstance(space, spaces.Dict) or is_image_space(space):
        return "the observations are images or a Dict"
    if not hasattr(th, "_fused_adam_"):
        return "this version of PyTorch lacks the fused Adam kernel"

    trained = [(policy.q_net, policy.optimizer)]
    if hasattr(policy, "potential_net"):
        trained.append((policy.potential_net, policy.potential_optimizer))
    for network in [policy.q_net_target, *(network for network, _ in trained)]:
        if obstacle := _network_obstacle(network):
            return obstacle
    for network, optimizer in trained:
        if obstacle := _optimizer_obstacle(network, optimizer):
            return obstacle
    parameters = [parameter for network in policy.children() for parameter in network.parameters()]
    if len(parameters) != len(list(policy.parameters())):
        return "the networks share weights"
    return None


def layers_of(network: Any) -> nn.Sequential:
    return network.layers if isinstance(network, PotentialNetwork) else network.q_net


def _is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("sb3_hodgeflow.")


def _network_obstacle(network: nn.Module) -> str | None:
    for module in network.modules():
        if type(module) not in _PLAIN_MODULES:
            return f"a network contains {type(module).__name__}, not just flattening, Linear, ReLU and Tanh"
        hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
        if any(hooks) or "forward" in vars(module):
            return f"a {type(module).__name__} module has hooks or a replaced forward()"
    layers = list(layers_of(network))
    linear = all(isinstance(layer, nn.Linear) and layer.bias is not None for layer in layers[::2])
    if not linear or len(layers) % 2 == 0 or not all(isinstance(layer, (nn.ReLU, nn.Tanh)) for layer in layers[1::2]):
        return "the layers do not alternate between Linear and an activation"
    for parameter in network.parameters():
        if parameter.device.type != "cpu" or parameter.dtype != th.float32:
            return f"the weights are {parameter.dtype} on {parameter.device}, not float32 on the CPU"
        if parameter.is_shared():
            return "the weights are in shared memory"
    return None


def _optimizer_obstacle(network: nn.Module, optimizer: Any) -> str | None:
    if type(optimizer) is not th.optim.Adam:
        return f"the optimiser is {type(optimizer).__name__}, not Adam"
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks or "step" in vars(optimizer):
        return "the optimiser has hooks, a scheduler or a replaced step()"
    group, parameters = optimizer.param_groups[0], list(network.parameters())
    if len(optimizer.param_groups) > 1 or list(map(id, group["params"])) != list(map(id, parameters)):
        return "the optimiser has custom parameter groups"
    for option in _ADAM_OPTIONS:
        if group[option]:
            return f"the optimiser uses {option}"
    if any(not parameter.requires_grad or parameter._backward_hooks for parameter in parameters):
        return "some weights are frozen or have gradient hooks"
    if len({float(optimizer.state.get(parameter, {}).get("step", 0)) for parameter in parameters}) > 1:
        return "the layers have had different numbers of Adam steps"
    return None


class NetworkWatch:
    """Notices, in a few microseconds, changes to a network that would leave the fused arrays behind."""

    def __init__(self, network: nn.Module) -> None:
        modules = list(network.modules())
        self._parameters = list(network.parameters())
        # The very dictionaries in which PyTorch keeps the submodules, parameters and hooks.
        self._members: list[Any] = [d.values() for m in modules for d in (m._modules, m._parameters) if d]
        self._hooks: list[Any] = [
            d for m in modules for d in (m._forward_hooks, m._forward_pre_hooks, m._backward_hooks)
        ]
        self._known = list(chain(*self._members))  # Keeps their ids from being reused.
        self._ids, self._addresses = list(map(id, self._known)), list(map(th.Tensor.data_ptr, self._parameters))

    def unchanged(self) -> bool:
        return not any(self._hooks) and list(map(id, chain(*self._members))) == self._ids and self.same_memory()

    def same_memory(self) -> bool:
        return list(map(th.Tensor.data_ptr, self._parameters)) == self._addresses
