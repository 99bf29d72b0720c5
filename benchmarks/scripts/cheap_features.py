"""The eight cheap functions as OmniTable row features."""

import cheap_functions

import omnitable as ot

globals().update({function.__name__: ot.feature(function) for function in cheap_functions.FUNCTIONS})
