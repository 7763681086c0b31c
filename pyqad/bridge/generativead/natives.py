"""GenerativeAD.jl's own models, as its experiment scripts define them.

julia/src/upstream/scripts.jl loads a script, and natives.jl beside it draws from it and fits it. `native_runs` turns
those fits into records.
"""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyqad.bridge.generativead.library import SCRIPT_FOLDER, GenerativeAD, JuliaError, reason_of
from pyqad.bridge.locations import julia_package
from pyqad.catalogue import ALIASES as OUR_ALIASES
from pyqad.catalogue import MODELS
from pyqad.digests import exact_json
from pyqad.names import NATIVE_PREFIX
from pyqad.protocol import Space
from pyqad.spaces import draw_configurations
from pyqad.studies.tasks import Config

OUR_SOURCES = ("scripts.jl", "natives.jl")
ALIASES = {"iforest": "if"}
TWO_STAGE, DEFAULT_ENCODER, ENCODER_PREFIX = "two-stage_", "vae", "encoder_"
SEED, TIME_LIMIT = "init_seed", "max_train_time"
# The default space keeps those draws of a script that suit a laptop, whichever model has these hyperparameters.
LAPTOP_LIMITS = {"hdim": 32, "nflows": 4, "ncomp": 4, "n_estimators": 100, "n_trees": 100, "k": 21, "gamma": 1}
# The pinned Flux takes the share `decay` off every weight at every step, whatever the learning rate. At the 0.1 that
# GANomaly may draw, its networks collapse and all rows get one score.
FURTHER_LIMITS = {"GANomaly": {"decay": 0}}
LEARNING_RATE, LAPTOP_RATE = re.compile(r"lr(_\w+)?"), 1e-3


class Stage(NamedTuple):
    """A script, as the only stage of a model or as one of two.

    Attributes
    ----------
    script : Path
        Its file.
    prefix : str
        What stands before its hyperparameters in a configuration.
    modelname : str
        The name under which the script saves its results.
    sources : list of str
        The text of its file, and of those that it includes.
    draws : list of dict
        What its `sample_params` has drawn.
    settings : list of str
        The keywords to which its `fit` gives a number, such as `patience`.
    scores : list of dict
        For each of the scores of one fit, the parameters that name it.
    two_stage : bool
        Whether it trains on the codes of an encoder.
    """

    script: Path
    prefix: str
    modelname: str
    sources: Sequence[str]
    draws: Sequence[Config]
    settings: Sequence[str]
    scores: Sequence[Config]
    two_stage: bool

    @classmethod
    def load(cls, library: GenerativeAD, name: str, prefix: str = "") -> Stage:
        """Have Julia load the script with this name."""
        if not library.contents["scripts"][name]:
            raise ValueError(
                f"{NATIVE_PREFIX}{name} needs the whole pinned library, and Julia {library.contents['julia']} loads "
                f"only part of it. Give a Julia 1.6 as --julia or PYQAD_JULIA."
            )
        script = library.checkout / SCRIPT_FOLDER / f"{name}.jl"
        try:
            found = library.request("describe_native", script=script)
        except JuliaError as error:
            raise ValueError(f"cannot load {script}: {reason_of(error)}") from error
        columns = {key: [values[pick] for pick in picks] for key, (values, picks) in found.pop("draws").items()}
        draws = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        return cls(script, prefix, draws=draws or [{}], **found)

    @property
    def name(self) -> str:
        """The script's own spelling of its file's name, such as RealNVP. A copy does not pass for its original."""
        return self.modelname if _simplified(self.modelname) == _simplified(self.script.stem) else self.script.stem

    def laptop_draws(self) -> list[Config]:
        """Return the small ones among the draws, with a high learning rate and without a seed of their own."""
        draws = self.draws
        for name, limit in (LAPTOP_LIMITS | FURTHER_LIMITS.get(self.name, {})).items():
            small = [draw for draw in draws if isinstance(draw.get(name), int | float) and draw[name] <= limit]
            draws = small or draws
        rates = {
            name: LAPTOP_RATE for name, v in draws[0].items() if LEARNING_RATE.fullmatch(name) and isinstance(v, float)
        }
        return [{name: value for name, value in draw.items() if name != SEED} | rates for draw in draws]

    def request(self, config: Config, seed: int) -> dict[str, Any]:
        """Return what Julia needs to fit this stage with its part of a configuration."""
        own = {SEED: seed} | {
            name.removeprefix(self.prefix): value for name, value in config.items() if name.startswith(self.prefix)
        }
        return {
            "script": self.script,
            "prefix": self.prefix,
            "sources": self.sources,
            "parameters": {name: own[name] for name in self.draws[0]},
            "settings": {name: own[name] for name in self.settings if name in own},
        }


class NativeFactory:
    """One of upstream's models, in the form that a study needs to plan its runs.

    Parameters
    ----------
    name : str
        The model's name, such as "native-knn".
    library : GenerativeAD
        The session that loads its script.

    Attributes
    ----------
    stages : list of Stage
        Its script. If that trains on the codes of an encoder, the encoder's script comes first.
    published_space, search_space : dict of lists
        The values in the draws of the script, and in those of them that suit a laptop.
    """

    def __init__(self, name: str, library: GenerativeAD) -> None:
        self.checkout = library.checkout
        encoder, script = _find_scripts(name, list(library.contents["scripts"]))
        last = Stage.load(library, script)
        self.stages, self.__name__ = [last], NATIVE_PREFIX + last.name
        if last.two_stage:
            first = Stage.load(library, encoder or DEFAULT_ENCODER, ENCODER_PREFIX)
            self.stages.insert(0, first)
            self.__name__ = f"{NATIVE_PREFIX}{first.name.replace('_', '-')}_{script.removeprefix(TWO_STAGE)}"
        self._scores = last.scores
        self._score_names = {name for score in last.scores for name in score}
        self._published = self._joined([stage.draws for stage in self.stages])
        laptop = self._joined([stage.laptop_draws() for stage in self.stages])
        self._defaults = {**laptop[0], **_defaults_of_our_version(last.name, _space_of(laptop))}
        self._laptop = _distinct([self._defaults, *laptop])
        self.published_space, self.search_space = _space_of(self._published), _space_of(self._laptop)
        settings = (stage.prefix + name for stage in self.stages for name in stage.settings)
        self._keywords = {*self.published_space, *self._score_names, *settings, TIME_LIMIT}

    def __call__(self, **config: Any) -> tuple[Config, Config]:
        """Divide the configuration of a run into that of its fit and the parameters that name its score."""
        score = {name: config.pop(name) for name in sorted(self._score_names) if name in config}
        return config, score

    def draw_configurations(self, space: Space, count: int, seed: int, *, first_as_listed: bool) -> list[Config]:
        """Draw as `pyqad.spaces.draw_configurations` does, but keep to the combinations that the script draws."""
        if space is not self.search_space and space is not self.published_space:
            return [*draw_configurations(space, count, seed, first_as_listed=first_as_listed)]
        draws = self._laptop if space is self.search_space else self._published
        order = np.random.default_rng(seed).permutation(len(draws)).tolist()
        return [draws[index] for index in list(dict.fromkeys([0] * first_as_listed + order))[:count]]

    def configurations_of(self, choice: Config) -> list[Config]:
        """Return a whole configuration for each score of this fit, or for those of them that the choice names."""
        if unknown := choice.keys() - self._keywords:  # upstream would ignore it in silence
            known = ", ".join(sorted(self._keywords))
            raise ValueError(f"the search space of {self.__name__} has {min(unknown)!r}, but it takes only {known}")
        config, wanted = self(**choice)
        scores = [score for score in self._scores if all(score.get(name) == wanted[name] for name in wanted)]
        if not scores:
            raise ValueError(f"{self.__name__} has no score {wanted}; it has {', '.join(map(str, self._scores))}")
        return [{**self._defaults, **config, **score} for score in scores]

    def defined_by(self) -> tuple[Any, ...]:
        """Return what decides its runs: its scripts, the source of upstream's models, and our code that calls them."""
        models = sorted((self.checkout / "src" / "models").rglob("*.jl"))
        ours = (julia_package() / "src" / "upstream" / name for name in OUR_SOURCES)
        return [sorted(stage.sources) for stage in self.stages], [path.read_bytes() for path in (*models, *ours)]

    def _joined(self, draws: Sequence[Sequence[Config]]) -> list[Config]:
        """Make configurations of one draw from each stage."""
        return _distinct(
            [
                {
                    stage.prefix + name: value
                    for stage, own in zip(self.stages, draws, strict=True)
                    for name, value in own[index % len(own)].items()
                }
                for index in range(max(map(len, draws)))
            ]
        )


def _find_scripts(name: str, scripts: Sequence[str]) -> tuple[str | None, str]:
    """Return the names of a model's encoder, if it names one as "wae-vamp_knn" does, and of its script."""

    def find(wanted: str) -> str | None:
        similar = (each for each in sorted(scripts) if _simplified(each) == _simplified(wanted))
        return wanted if wanted in scripts else next(similar, None)

    wanted = name[len(NATIVE_PREFIX) :]
    if script := find(wanted) or find(ALIASES.get(wanted.lower(), wanted)):
        return None, script
    first, _, second = wanted.rpartition("_")
    if (encoder := find(first)) and (script := find(TWO_STAGE + second)):
        return encoder, script
    known = ", ".join(NATIVE_PREFIX + each for each in sorted(scripts, key=str.lower))
    raise ValueError(f"unknown model {name!r}; the scripts in the checkout's {SCRIPT_FOLDER} offer {known or 'none'}")


def _simplified(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


def _distinct(values: Sequence[Any]) -> list[Any]:
    return list({exact_json(value): value for value in values}.values())


def _space_of(draws: Sequence[Config]) -> dict[str, list[Any]]:
    return {name: list({repr(draw[name]): draw[name] for draw in draws}.values()) for name in draws[0]}


def _defaults_of_our_version(name: str, space: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """A script has no defaults. Those of pyqad's model of the same kind serve, where the script draws them."""
    kind = re.split(r"[\d_]", name.removeprefix(TWO_STAGE).lower())[0]  # ocsvm1 and two-stage_ocsvm are OC-SVMs
    entry = MODELS.get(OUR_ALIASES.get(kind, kind))
    if entry is None:
        return {}
    defaults = {key: each.default for key, each in inspect.signature(entry.load()).parameters.items()}
    defaults |= {key: values[0] for key, values in entry.load().search_space.items()}
    return {key: value for key in space.keys() & defaults.keys() for value in space[key] if value == defaults[key]}
