"""Configs: finding, checking and recording them, and what follows from their facts."""

from mmrs.settings.checking import check_config, config_name, starting_weights
from mmrs.settings.deriving import model_settings
from mmrs.settings.flags import run_options
from mmrs.settings.lineage import flatten
from mmrs.settings.loading import find_config, load_config, shipped_configs
from mmrs.settings.recording import config_fingerprint, training_settings
