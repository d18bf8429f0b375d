"""Locates a study's manifest and the user's modules, without importing them."""

from os import PathLike
from pathlib import Path

from qablate.errors import InputError, suggest_name
from qablate.manifest.loader import Manifest
from qablate.manifest.references import iter_code_references
from qablate.result_format import STUDY_FILE

SHIPPED_MANIFEST_DIRECTORY = Path(__file__).parent.resolve() / "manifests"
PICKLED_CODE_DIRECTORY = "pickled-code"  # in a result directory; see `inputs.pickled_code`


def list_shipped_studies() -> dict[str, Path]:
    """Return the manifest path of each shipped study, by study name."""
    return {path.stem: path for path in sorted(SHIPPED_MANIFEST_DIRECTORY.glob("*.yaml"))}


def find_manifest(study: str | PathLike[str]) -> Path:
    """Resolve `study` as a manifest path, a shipped study or a result directory, in that order."""
    path, shipped_studies = Path(study).expanduser(), list_shipped_studies()
    if path.is_file():
        return path
    if str(study) in shipped_studies:
        return shipped_studies[str(study)]
    if (path / STUDY_FILE).is_file():
        return path / STUDY_FILE
    sibling_manifests = map(str, path.parent.glob("*.y*ml"))
    hint = suggest_name(str(study), [*sibling_manifests, *shipped_studies])
    raise InputError(f"{study} is neither a manifest nor a shipped study; {hint}")


def find_module_directories(manifest: Manifest) -> tuple[Path, ...]:
    """Return the directories to prepend to `sys.path` for `manifest`.

    These are its `import_from` entries, and the first candidate that contains each module that it
    names. Other candidates are omitted, so that an unrelated `random.py` shadows nothing.
    """
    manifest_directory = manifest.source.path.resolve().parent
    declared = [(manifest_directory / path).resolve() for path in manifest.document.import_from]
    declared = [directory for directory in declared if directory.is_dir()]
    candidates = [*declared, manifest_directory, Path.cwd().resolve(), SHIPPED_MANIFEST_DIRECTORY]
    candidates.append(manifest_directory / PICKLED_CODE_DIRECTORY)
    containing = {
        next((path for path in candidates if _contains_module(path, module)), None)
        for module in _collect_module_names(manifest)
    }
    return tuple(
        dict.fromkeys(path for path in candidates if path in containing or path in declared)
    )


def _collect_module_names(manifest: Manifest) -> set[str]:
    """Return the `module` of each `module:name` in the settings of the probes and arms."""
    settings = [manifest.probes, [list(arm.settings.values()) for arm in manifest.arms]]
    return {name.partition(":")[0] for name in iter_code_references(settings)}


def _contains_module(directory: Path, module: str) -> bool:
    parts = module.split(".")
    if parts[0] == "qablate" or not all(part.isidentifier() for part in parts):
        return False
    path = directory.joinpath(*parts)
    return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()
