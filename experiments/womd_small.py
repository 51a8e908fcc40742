from wmdistill.training.experiment import Experiment

CONFIG = Experiment()
