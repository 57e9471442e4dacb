"""Messages for the two usual mistakes in a backbone's `plugins`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from mmrs.errors import UserError


@contextmanager
def naming_bad_plugins() -> Iterator[None]:
    """Explain an unknown plugin or a wrong number of stages, while a backbone is built.

    Upstream says only "Cannot find None in registry" for one, and nothing for the other. An error
    inside the plugin's own code keeps its traceback.
    """
    try:
        yield
    except (KeyError, AssertionError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        function, variables = frame.f_code.co_name, frame.f_locals
        if function == "build_plugin_layer" and "layer_type" in variables:
            raise UserError(
                f"no block is registered as {variables['layer_type']!r}. If it is yours, put "
                "@MODELS.register_module() above its class, and name its file in the config: "
                'custom_imports = dict(imports=["blocks"]) loads blocks.py.'
            ) from error
        if function == "make_stage_plugins" and isinstance(error, AssertionError):
            raise UserError(
                "a plugin's `stages` needs True or False for each of this backbone's "
                f"{variables['self'].num_stages} stages, and has {len(variables['stages'])} values"
            ) from error
        raise
