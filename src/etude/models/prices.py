"""List prices of hosted models, from the data that comes with genai-prices. Nothing is downloaded."""

from etude.models.settings import ModelSettings


def price(model: ModelSettings, prompt_tokens: int, completion_tokens: int) -> float | None:
    """Of one request, in US dollars. None unless the host and its model are both known: a name alone has no price."""
    if not (model.base_url or "").startswith("https://"):
        return None
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=prompt_tokens, output_tokens=completion_tokens)
    try:
        return float(calc_price(usage, model.name, provider_api_url=model.base_url).total_price)
    except LookupError:
        return None
