"""Records the inputs of a stack, and detects an edit to them before anything is stored."""

# Paths are str, not Path: any text must be accepted, and normalized without resolving symlinks.
# ruff: noqa: PTH100, PTH109, PTH111, PTH112, PTH113, PTH117

import os
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import psutil

from qablate.experiments.inputs import sources
from qablate.experiments.inputs.digests import Input, InputKind, compute_digest, read_signature
from qablate.experiments.inputs.events import Access, report_accesses
from qablate.experiments.inputs.fingerprint import compute_json_digest
from qablate.experiments.inputs.history import History, Observation
from qablate.experiments.inputs.module_source import find_module_file
from qablate.experiments.inputs.names import Anchors, is_within

_history = History()
_active_recorders: list[InputRecorder] = []
_lock = threading.RLock()


class InputChangedError(Exception):
    """An input was edited during training. `can_retry` is True for its first change."""

    def __init__(self, name: str, can_retry: bool) -> None:
        super().__init__(
            f"the input `{name}` changed after the worker had read it; "
            "run the study again (with workers=0, from a new Python process)"
        )
        self.can_retry = can_retry


def get_active_recorder() -> InputRecorder | None:
    return _active_recorders[-1] if _active_recorders else None


class InputRecorder:
    """Records the files and environment variables that the user's code reads while it is active.

    Args:
        settings: Nested settings, whose strings are searched for paths.
        modules: The modules whose code is about to run.
        shared_directory: A directory common to all of a launch's workers on one machine.
    """

    def __init__(
        self,
        settings: Any = None,
        modules: Collection[str] = (),
        shared_directory: Path | None = None,
    ) -> None:
        self._settings = set(sources.flatten_strings(settings))
        self._modules = set(modules)
        self._anchors = Anchors(os.getcwd(), sources.find_package_directories(modules))
        self._accessed: set[Input] = set()
        self._handled: set[tuple[Access, str]] = set()
        self._current: set[Input] = set()  # inputs whose signature matched at some access
        self._open_files: set[str] = set()
        self._shared_directory = shared_directory
        named_inputs = ((pair, sources.find_setting_input(pair[1])) for pair in self._settings)
        self._setting_inputs = {pair: item for pair, item in named_inputs if item}

    @contextmanager
    def activate(self, is_new_launch: bool = False) -> Iterator[Self]:
        """Record the block's accesses, and restore the working directory after it."""
        if is_new_launch:
            _history.changed_signatures.clear()
        declared = {item: value for (_, value), item in self._setting_inputs.items()}
        for module in self._modules:
            paths = sources.find_literal_files(module)
            declared |= {Input("file", sources.make_absolute(path)): path for path in paths}
        for item, original_path in declared.items():
            is_relative = not os.path.isabs(os.path.expanduser(original_path))
            self._observe_input(item, is_relative, may_refresh=is_new_launch)
        self._open_files = _list_open_files()
        _active_recorders.append(self)
        try:
            self.reset_working_directory()
            with report_accesses(self._handle_access):
                yield self
        finally:
            _active_recorders.pop()
            os.chdir(self._anchors.working_directory)

    def reset_working_directory(self) -> None:
        """Change to the directory that a module set on import, or else to the launch's."""
        directories = [
            path for name, path in _history.import_directories.items() if name in self._modules
        ]
        os.chdir(
            next(filter(os.path.isdir, reversed(directories)), self._anchors.working_directory)
        )

    def exclude_changed_files(self) -> None:
        """Treat a file that changed during a test rollout, with no reported read, as an output."""
        for item, observation in self._select_observations().items():
            is_inferred = item in self._accessed and not observation.is_certain
            has_content = item.kind in ("file", "tree")
            if is_inferred and has_content and _history.has_changed(item, observation):
                _history.outputs.add(item.target)

    def restore_inputs(self, digests: Mapping[str, str]) -> bool:
        """If all of a checkpoint's `digests` are current, record its inputs and return True."""
        items = {name: self._anchors.parse_name(name) for name in digests}
        if not all(item and compute_digest(item) == digests[name] for name, item in items.items()):
            return False
        for name, item in items.items():
            assert item
            self._observe_input(item, name.partition(" ")[2].startswith("."), may_refresh=False)
        return True

    def compute_verified_digests(self) -> dict[str, str]:
        """Return digests by input name. Raises InputChangedError if an input changed after its
        read."""
        if self._anchors.package_directories:
            for path in _list_open_files() - self._open_files:
                self._handle_access(Access("possible_read", path, (*sorted(self._modules),), None))
        observations = self._select_observations()
        names = self._format_names(observations)
        digests = {item: compute_digest(item) for item in observations}
        errors = [
            error
            for item, observation in observations.items()
            if _history.has_changed(item, observation)
            if (error := self._classify_change(item, observation, names[item]))
        ]
        if errors:
            raise min(errors, key=lambda error: error.can_retry)
        current = {names[item]: digests[item] for item in digests if not _history.is_output(item)}
        return dict(sorted(current.items()))

    def compute_known_digests(self) -> dict[str, str]:
        """Return digests by name, for only the inputs with a reported read so far."""
        observations = self._select_observations()
        names = self._format_names(observations)
        return {
            names[item]: compute_digest(item) for item, o in observations.items() if o.is_certain
        }

    def _classify_change(
        self, item: Input, observation: Observation, name: str
    ) -> InputChangedError | None:
        """Return the error for a changed input, or None if it is reclassified as an output.

        The first change restarts the stack. A path that changes again, and that native code or a
        subprocess may be writing, is an output of the run.
        """
        signature, is_first = read_signature(item), item not in _history.changed_signatures
        first_signature = _history.changed_signatures.setdefault(item, signature)
        may_be_output = not observation.is_certain or self._modules & _history.spawning_modules
        marker = self._get_output_marker(item.target)
        if (may_be_output and signature != first_signature) or (marker and marker.exists()):
            _history.outputs.add(item.target)
            return None
        return InputChangedError(name, can_retry=is_first)

    def _select_observations(self) -> dict[Input, Observation]:
        keys = {key for key, _ in self._settings}
        module_files = {os.path.abspath(f) for f in map(find_module_file, self._modules) if f}

        def is_inherited(observation: Observation) -> bool:
            """A path from a setting is not inherited by a stack that sets another value."""
            other_keys = {key for key, _ in observation.settings - self._settings}
            return bool(observation.modules & self._modules) and not other_keys & keys

        with _lock:
            return {
                item: observation
                for item, observation in _history.observations.items()
                if item in self._accessed or is_inherited(observation)
                if item.target not in module_files and not _history.is_output(item)
            }

    def _format_names(self, observations: Mapping[Input, Observation]) -> dict[Input, str]:
        variables = [item.target for item in observations if item.kind == "variable"]
        texts = {value for _, value in self._settings} | sources.collect_literals(self._modules)
        # A literal "/" is a separator, and would otherwise match every absolute path.
        absolute_paths = [os.path.normpath(t) for t in texts if os.path.isabs(t) and t.strip("/")]
        return {
            item: self._anchors.format_name(
                _history.classify_listing(item), o.is_relative, variables, absolute_paths
            )
            for item, o in observations.items()
        }

    def _handle_access(self, access: Access) -> None:
        try:
            directory = os.getcwd()
        except FileNotFoundError:  # the environment deleted the directory that it had moved to
            return
        if (access, directory) in self._handled or "\0" in access.target:
            return
        importer = access.importing_module  # a library's reads on import are not inputs
        with _lock:
            if access.operation not in ("write", "change_directory"):
                self._handled.add((access, directory))
            if access.operation in ("get_variable", "set_variable", "copy_environment"):
                self._handle_variable(access)
            elif self._includes_user_module([importer] if importer else access.modules):
                self._handle_path(access, directory == self._anchors.working_directory)

    def _includes_user_module(self, modules: Collection[str]) -> bool:
        """Include installed packages that the study names. A thread pool has no `modules`."""
        if not modules:
            return bool(self._anchors.package_directories)
        named = {module.partition(".")[0] for module in self._modules}
        return any(m.partition(".")[0] in named or sources.is_user_module(m) for m in modules)

    def _handle_variable(self, access: Access) -> None:
        if access.operation == "set_variable":
            _history.assigned_variables.add(access.target)
        elif self._includes_user_module(access.modules[:1]):
            names = {access.target}
            if access.operation == "copy_environment":
                names = sources.find_named_variables(access.modules[0])
            for name in names - _history.assigned_variables:
                self._observe_input(Input("variable", name), False, access=access, is_certain=True)

    def _handle_path(self, access: Access, is_in_launch_directory: bool) -> None:
        path = sources.make_absolute(access.target)
        is_relative = is_in_launch_directory and not os.path.isabs(access.target)
        kinds: dict[str, InputKind] = {"list": "listing", "check_type": "type"}
        match access.operation:
            case "spawn":
                _history.spawning_modules.update(access.modules)
            case "change_directory" if access.importing_module:
                _history.import_directories |= dict.fromkeys(access.modules, path)
            case "create_temporary_directory":
                _history.temporary_directories.add(path)
            case "create_directory" if not os.path.isdir(path):
                _history.observations.pop(Input("type", path), None)
            case "write":
                self._handle_write(path)
            case "possible_read" if not os.path.isfile(path) or path.endswith(".py"):
                pass
            case "read" | "import" | "possible_read" | "list" | "check_type" as operation:
                is_certain = (
                    operation in ("read", "import") and path not in _history.generated_files
                )
                item = Input(kinds.get(operation, "file"), path)
                self._observe_input(item, is_relative, access=access, is_certain=is_certain)

    def _handle_write(self, path: str) -> None:
        if path in _history.outputs or not _history.add_write(path):
            return
        self._handled.clear()  # a generated file counts from its next read
        if marker := self._get_output_marker(path):
            marker.touch()

    def _get_output_marker(self, path: str) -> Path | None:
        """Return the marker file that tells other workers that `path` is an output."""
        return (
            self._shared_directory
            and self._shared_directory / f"output-{compute_json_digest(path)}"
        )

    def _observe_input(
        self,
        item: Input,
        is_relative: bool,
        *,
        access: Access | None = None,
        is_certain: bool = False,
        may_refresh: bool = True,
    ) -> None:
        if item.kind != "variable" and (
            sources.is_ignored(item.target) or _history.is_output(item)
        ):
            return
        named = self._setting_inputs.items()
        settings = {pair for pair, other in named if is_within(item.target, other.target)}
        importing_module = access.importing_module if access and is_certain else None
        observation = _history.observations.get(item)
        if observation is None:
            observation = _history.observations[item] = Observation(read_signature(item), settings)
            self._current.add(item)
        elif item not in self._current:
            signature = read_signature(item)
            # A new read replaces the signature from an earlier stack, but not one from an import.
            is_reread = may_refresh and (is_certain or not observation.is_certain)
            if is_reread and observation.importing_module in (None, importing_module):
                observation.signature = signature
            if observation.signature == signature:
                self._current.add(item)
        self._accessed.add(item)
        observation.settings &= settings
        observation.is_relative |= is_relative
        observation.is_certain |= is_certain
        observation.importing_module = observation.importing_module or importing_module
        observation.modules.update((access.modules or self._modules) if access else ())


def _list_open_files() -> set[str]:
    return {file.path for file in psutil.Process().open_files() if file.mode == "r"}
