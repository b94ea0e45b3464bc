"""The phrases by which a reply gives an answer, denies one, hedges or corrects itself. Most are English.

They are looked for in a masked reply, where a run of `MASK` stands for each possible answer. Every repeat is bounded,
so that a reply that loops is read in linear time.
"""

import re

MASK = "\ue000"
NEAR = 60
"""How many characters from an answer a phrase can bear on it."""


def _cue(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.VERBOSE | re.MULTILINE)


_STOP = r"[.!?\n\u3002\uff01\uff1f]"
_IT_IS = r"(?:it|that|this)(?:'s|[ ]is|[ ]was|[ ]should[ ]be|[ ]must[ ]be)"
_LIGHT = rf"""(?:an?|the|be|been|in|on|at|to|of|about|also|even|just|really|actually|exactly|quite|very|equals?|called|
    option|choice|answer|is|{_IT_IS})"""
"""Words that may stand between a phrase and the answer that it bears on."""
_THEN = rf"(?:[ :(\[$\\]{{1,6}}{_LIGHT}\b){{0,5}}[ :(\[$\\]{{0,20}}\Z"

WORD = re.compile(r"[^\W_]+")
SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|vs))(?<!\bMrs)(?<!\be\.g)(?<!\bi\.e)(?<!\bapprox)\.(?=\s|$)"
    r"|[!?](?=\s|$)|[\n\u3002\uff01\uff1f]"
)
DECORATION = re.compile(r"[*`\"\u201c\u201d\u00ab\u00bb]|\\(?:text\w{0,2}|math\w\w)(?=\{)|\\[()\[\]]|(?<!\w)_|_(?!\w)")
BOLD = re.compile(r"(?<!\*)\*\*(?!\s)([^*\n]{1,200}+)(?<!:)\*\*(?!:)")
FENCED = re.compile(r"```\w{0,9}+\s([^`]++)```")
BRACE = re.compile(r"(?P<box>\\(?:boxed|fbox)\s{0,9}+)?\{|\}")

ANNOUNCEMENT = _cue(
    rf"""
    (?: (?:^|(?<=[.!?,;][ ])|\b(?:the|my|our|so|final|correct|right|short|best))[ \#>-]{{0,9}}+
        (?:answers?|labels?|tags|category|categories|class|classification|intent|sentiment|verdict|result|option|choice)
      | \banswer[ ]to[ ](?:the|this|your)[ ]question )
    [ ]{{0,4}}+ (?: [:=\uff1a] | (?:here[ ])?(?:is|are|was|would[ ]be|should[ ]be|must[ ]be)\b[ ]{{0,4}}+:? )
    (?![ ](?:simple|straightforward|clear|easy|obvious|as[ ]follows|below|found|given|calculated|obtained)\b)
    | \bI(?:'d|'ll|[ ]would|[ ]will)?[ ](?:pick|choose|select|go[ ]with|say|answer)\b
    | ^[ \#]{{0,9}}+(?:final[ ])?answer[ ]{{0,4}}+$
    | <answer> | \#\#\#\#(?=[ ]{{0,4}}+\W?{MASK}) | \u7b54\u6848[\u662f\u4e3a:\uff1a]
    """
)
"""What follows is the answer."""
ENDORSEMENT = _cue(rf"(?<={MASK})[ ).]{{1,4}}is[ ](?:the[ ])?(?:correct|right|best|answer)\b")
"""What came just before is."""
CONCLUSION = _cue(r"\b(?:so|therefore|thus|hence|overall|in[ ]conclusion|which[ ]leaves|that[ ]leaves)\b")
PREDICATE = _cue(rf"(?:\b(?:is|was|as|to|under|seems|be)|'s|:){_THEN}")

RETRACTION = _cue(
    rf"""
    \b(?: i[ ]take[ ](?:that|it|this)[ ]back | (?:scratch|strike|ignore|disregard)[ ]that | on[ ]second[ ]thoughts?
        | on[ ]reflection | correction(?=[ ]{{0,3}}[:,]) | my[ ](?:mistake|bad|error) | oops | oh,?[ ]wait
        | i[ ](?:meant?(?=[ :,])|was[ ](?:wrong|mistaken)|made[ ]an?[ ](?:mistake|error))
        | i[ ](?:slipped|miscalculated|miscounted|misread|swapped)
        | (?<!if[ ])(?:that|this)(?:'s|[ ]is|[ ]was)[ ](?:wrong|incorrect|not[ ](?:right|correct)|an?[ ]mistake)
        | (?:actually|wait|hmm+|sorry|oh),?[ ]no\b(?![ ]\w) | no,?[ ](?:wait|sorry|actually) | make[ ]that(?=[ ]{MASK})
        | (?:actually|wait|sorry)[ ,.!\u2014-]{{1,4}}
          (?=(?:{_IT_IS}[ ]{{1,4}}(?:[^\s.!?]{{1,40}}[ ]{{0,3}}){{1,3}}+|{MASK}++[ ]{{0,3}})(?:{_STOP}|\Z)) )
    | (?<=[,.?!\n\u2014-])[ ]{{0,3}}no(?=[ ]{{0,3}}(?:[:,.!\u2014]|\Z))
    """
)
"""What came before no longer stands."""
DENIAL = _cue(
    rf"""
    (?: (?: \b(?P<word>not|never|cannot|neither|nor|no|without|except|unlike|besides)|(?P<short>n't) )
        (?:[ ](?:think|believe|say|call|consider|pick|choose|sure)(?:[ ](?:that|if|it|this))?)?
      | \bnothing(?:[ ](?:here|there|in[ ]it))? | (?<!\bno[ ]more[ ])(?<!\bno[ ]less[ ])\bthan
      | \b(?:instead[ ]of|apart[ ]from|far[ ]from|(?:anything|all)[ ]but|rules?[ ]out|confused[ ]with
          |i[ ]doubt(?:[ ]that)?|whether|hardly|no[ ]longer|nothing[ ]to[ ]do[ ]with|near|next[ ]to|outside
          |followed[ ]by|used[ ]to[ ]be)
      | \b(?:nicht|keine?[mnrs]?|pas|nunca|n\u00e3o|non|niet|\u043d\u0435) | \u2260 | != | \\neq? ){_THEN}
    | \bnon-\Z | [\u4e0d\u6ca1\u672a\u975e\u65e0][\u662f\u6709\u5728]?\Z
    """
)
"""Of what follows."""
REJECTION = _cue(
    r"""
    [ )$\]]{0,4}+ (?: (?:is|are|was|were|would[ ]be|seems)[ ](?:clearly[ ]|certainly[ ]|definitely[ ]|also[ ])?
                      (?P<word>not|wrong|incorrect|false|out\b|ruled[ ]out|a[ ]mistake)
                    | (?:is|are|was|were|ca|does)(?P<short>n't) | cannot[ ]be | does[ ]not[ ](?:fit|apply)
                    | \u3067\u306f(?:\u306a\u3044|\u3042\u308a\u307e\u305b\u3093) )
    """
)
"""Of what came just before."""
_DOUBT = r"(?:\b(?:or|nor|maybe|perhaps|possibly|alternatively|(?:could|might|may)(?:[ ]\w+)?[ ]be)|\u6216\u8005?)"
ALTERNATIVE = _cue(rf"{_DOUBT},?{_THEN}|\A[ ,)\]]{{0,6}}+(?:and|&|/|\||[-\u2013](?![ ]))[ (\[]{{0,4}}\Z")
"""All that lies between two answers of which the reply prefers neither."""
LISTING = _cue(r"\A(?:[\W_]|\b(?:to|and|vs)\b){0,20}+\Z")
"""Likewise, but only where the two stand alone, or in a longer list: `On day 3, 45 were left` has one answer."""
IN_DOUBT = _cue(rf"{_DOUBT},?{_THEN}")
OR_ELSE = _cue(r"[ $]{1,4}or[ ](?!so\b|not\b|thereabouts)\w")
ELSE_OR = _cue(r"\w[ ]or[ $]{1,4}\Z")

# For free text, in which another answer is no mention.
GOES_ON_IN_DOUBT = _cue(rf"\W{{0,9}}+(?:it[ ])?{_DOUBT}")
OR_BEFORE = _cue(
    rf"(?:\bor\b|\w/|\u6216\u8005?|\u304b)[ ,*]{{0,4}}(?:maybe|perhaps|possibly|even)?(?:[ ]?\$?\\boxed\{{)?{_THEN}"
)
OR_AFTER = _cue(r"(?:'s)?[^\w\n]{0,5}(?:(?:,(?:[ ][^\s,;.]++){1,4})+?,?[ ])?(?:\bor\b(?![ ]so\b)|\u6216)|/\w")
GUESS = _cue(
    r"\b(?:maybe|perhaps|possibly|alternatively|(?:could|might|may)(?:[ ]also)?[ ]be)\b(?![ ]\w+ed\b)|(?<=[.?][ ])or\b"
)
HEARSAY = _cue(
    rf"\b(?:some|many|people|others|might|may|often)[ ](?:\w+[ ])?(?:say|think|guess|assume|believe|expect){_THEN}"
)
CONTRAST = _cue(rf"\bbut(?:[ ](?:now|today|in[ ]fact))?{_THEN}")
CLAUSE_BREAK = _cue(r"[,;:\uff0c]|\bbut\b")
LIST_BREAK = _cue(r"[,;&|\n\u3001]|\band\b")
REFUSAL = _cue(r"\b(?:(?:don't|do[ ]not|cannot|can't)[ ](?:know|tell|say|answer)|no[ ]idea|unknown)\b")

REMARK = _cue(
    r"""
    (?: \b(?:since|because|although|though|whereas|despite)\b | ,[ ](?:after|as|while|given|if|assuming|with)\b )
    (?:(?!\b(?:so|therefore|thus)\b)[^,;()\n]){0,300}+
    | \([^()\n]{0,300}+\)
    """
)
"""A part of a sentence that explains the answer."""
ASIDE = _cue(
    r"""
    \A\W{0,9}+(?: (?:let(?:'s|[ ]me|[ ]us)[ ]|to[ ]|we[ ]can[ ])?(?:double.)?(?:check|verify|verification)
                | note | for[ ](?:example|instance|reference) | (?:this|that)(?:'s|[ ]is)[ ]because | because
                | (?:this|that)(?:'s|[ ]is)[ ]\S{1,40}[ ](?:more|less|fewer)[ ]than
                | had | otherwise | if\b.{0,200}\b(?:instead|would[ ]have[ ]been) )\b
    """
)
"""A whole sentence that does."""
