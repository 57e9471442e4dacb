"""An acquisition that was delivered in several forms, of which one is its scene."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from mmrs.imagery.deliveries.product import Product

# Given an image of each form, in the order of preference, it returns the one to search.
Chooser = Callable[[Sequence[Path]], Path]


def other_forms(products: Sequence[Product], choose: Chooser | None) -> list[Product]:
    """Return those whose ground the chosen form of their acquisition shows too."""
    acquisitions: dict[str, dict[str, list[Product]]] = defaultdict(lambda: defaultdict(list))
    for product in sorted(products, key=lambda each: each.form.rank if each.form else 0):
        if product.form:
            acquisitions[product.form.acquisition][product.form.name].append(product)
    others = []
    for forms in (forms for forms in acquisitions.values() if len(forms) > 1):
        by_path = {own[0].path: own for own in forms.values()}
        chosen = by_path.pop(choose(list(by_path)) if choose else next(iter(by_path)))
        others += [each for own in by_path.values() for each in own if _is_covered(each, chosen)]
    return others


def _is_covered(product: Product, chosen: list[Product]) -> bool:
    """Two orders may be of different parts of one acquisition."""
    if product.form and product.form.is_same_ground:
        return True
    if not (product.place and product.place.is_on_earth):
        return True
    return any(
        not (each.place and each.place.is_on_earth) or each.shows(product.place, share=0.9)
        for each in chosen
    )
