"""What each figure of a score's panel is, for a reader who has not seen the manual."""

from fedquorum.protocol.parts.valuation import VALUE_FIGURES

_VALUE = "What the update added to the round's model, by the strategy's valuation."

FIGURES = {
    "score": ("Score", "Its part of the round's ranking. The next shares follow from it."),
    "shapley": ("Shapley value", "How much it improved the model on the validators' data."),
    "weight": ("Weight", "Its part in the round's change of the model."),
    "scale": ("Clipping", "How much of its length was kept, as it was longer than allowed."),
    "compute_share": ("Compute share", "Its part of the training speed that the network allows."),
    "bandwidth_share": ("Bandwidth share", "Its part of the upload speed."),
    "epsilon": ("Epsilon", "The privacy that it declares to have spent so far."),
    "reported_loss": ("Training loss", "As the device reported it. Nobody can check it."),
    "samples": ("Samples", "How many it declared, up to a cap."),
    "age": ("Age", "1 if its last update was used, and 1 more for each one since that was not."),
    "loss_advantage": ("Loss advantage", "How far its loss lay below the round's worst."),
    **dict.fromkeys(VALUE_FIGURES, ("Value", _VALUE)),
    "path": ("Shapley value", "How much its part of the change lowered the validation loss."),
    "merit": ("Merit", "How useful its recent updates were, where 1 is usual."),
    "momentum": ("Momentum", "How much of this change and the last is repeated. The same for all."),
    "loss": ("Validation loss", "Of the device's own model."),
    "norm": ("Length", "How far it moves the model's parameters."),
    "stretch": ("Adjusted length", "The same, less what more steps than usual account for."),
    "copy": ("Copy", "1 if it is empty, noise or a copy of another update, and otherwise 0."),
    "harm": ("Harm", "By what part it alone raises the validation loss. Below 0 is good."),
    "inversion": ("Inversion", "How strongly it gives one class's label to another class."),
    "confusion": ("Confusion", "How hard it pulls towards wrong answers."),
    "trigger": (
        "Hidden pattern",
        "Its response to a pattern that the validators lack; 1 is usual.",
    ),
    "krum": ("Distance", "How far it lies from the updates nearest to it."),
}
