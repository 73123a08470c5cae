# ruff: noqa: RUF001
import re
from collections import Counter

import pytest
from hypothesis import given, settings, strategies as st

from cabbage_contracts.rules import shuffle
from cabbage_contracts.rules.shuffle import changes_meaning, shown_options
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.questions import Question
from tests.support.planted import choice_rows

CROPS = ("oats", "rye", "maize")


def question(*options, text="?"):
    return Question(id="q", type="choice", text=text, options=options, answers=options[:1])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(2, 26), st.integers())
def test_over_the_repeats_every_option_takes_every_place_once(count, seed):
    asked = question(*(f"crop {n}" for n in range(count)))

    orders = [shown_options(asked, seed, repeat) for repeat in range(1, count + 1)]

    assert all(sorted(line) == sorted(asked.options) for line in (*orders, *zip(*orders, strict=True)))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data())
def test_ruling_out_a_slow_pattern_loses_none_of_its_matches(data):
    letters = st.characters(codec="ascii")
    covering = data.draw(st.from_regex(_in_ascii(shuffle._COVERS_THE_OTHERS), alphabet=letters))
    naming = data.draw(st.from_regex(_in_ascii(shuffle._NAMES_A_POSITION), alphabet=letters))
    assert shuffle._says_all_or_none(covering) and shuffle._names_a_position(naming)


def _in_ascii(pattern):
    return re.compile(re.sub(r"(\|?[^\x00-\x7f])+", "", pattern.pattern), re.IGNORECASE | re.ASCII)


def test_the_right_option_is_spread_evenly_and_follows_the_seed():
    asked = [question(*CROPS, "rice", text=f"{n}?") for n in range(2000)]

    places = Counter(shown_options(each, 0, 1).index("oats") for each in asked)

    assert all(440 < places[place] < 560 for place in range(4))
    assert sum(shown_options(each, 0, 1) == shown_options(each, 1, 1) for each in asked) < 130


@pytest.mark.parametrize(
    "last",
    ["All of the above", "None of the above.", "none of these", "Both", "Todas as anteriores", "以上都不对"],
)
def test_an_option_about_all_the_others_stays_last(last):
    orders = [shown_options(question(*CROPS, last), 0, repeat) for repeat in (1, 2, 3)]

    assert {order[-1] for order in orders} == {last}
    assert {order[0] for order in orders} == set(CROPS)


@pytest.mark.parametrize(
    "options",
    [
        (*CROPS, "A and B"),
        (*CROPS, "Both (a) and (c)"),
        (*CROPS, "a, b and c"),
        (*CROPS, "Only B"),
        (*CROPS, "Both a and b are true"),
        (*CROPS, "a) and b)"),
        (*CROPS, "1 and 2"),
        (*CROPS, "Both of the first two"),
        (*CROPS, "Options 1 and 3"),
        (*CROPS, "The two above"),
        (*CROPS, "A和B"),
        ("oats", "rye", "Both of the above", "maize"),
        ("Vitamins A and D", "Vitamins B and C", "Both A and B"),
    ],
)
def test_options_that_point_at_places_keep_the_stored_order(options):
    assert {shown_options(question(*options), seed, 2) for seed in range(5)} == {options}


@pytest.mark.parametrize(
    "option",
    [
        "Vitamin A",
        "A fungus and a virus",
        "Above 30 °C",
        "All leaves",
        "N and K",
        "Only a fungus",
        "2 and 3 weeks",
    ],
)
def test_ordinary_options_move(option):
    assert len({shown_options(question(*CROPS, option), 0, repeat)[-1] for repeat in range(1, 5)}) == 4


@pytest.mark.parametrize(
    "options",
    [
        ("1, 2, 3", "2, 1, 3", "3, 1, 2"),
        ("B, A, C", "C, A, B", "A, C, B"),
        ("Water well", "Mulch", "Pull any weeds and burn them"),
    ],
)
def test_orderings_of_steps_and_ordinary_sentences_are_shuffled(options):
    assert {shown_options(question(*options), 0, repeat)[-1] for repeat in (1, 2, 3)} == set(options)


def keeps_its_order(*options, text="Which are fungal diseases?"):
    return {shown_options(question(*options, text=text), seed, 1) for seed in range(8)} == {options}


def each(listed):
    return [option.strip() for option in listed.replace("\n", "|").split("|") if option.strip()]


BY_LABEL = """
A is right | A is right but B is wrong
A et B | A und C | A और B दोनों | A dan B benar | AB都对 | ab都对 | Ａ和Ｃ均可 | A와 B | AとB | A ve B
A na B | А и Б | А и В | и а, и б | Α και Β | أ و ب | أ وب | א ו-ב | क और ख | ก และ ข | アとイ | ㄱ, ㄴ
甲和乙 | a et b | (a) i (c) | A jeung B leres | AC | ABC | A as well as B | Sowohl A als auch B | A; B
A-C | A is true in spring but B is false | Nur B | Seulement A | A seulement | 仅A | केवल C | Tout sauf C
B pelekela | A is correct | All of the above except the first | 1 et 2 | 1和3 | ①② | (1) und (3) | I et II
i and iii | 1 i 2 | १ और २ | 1 dan 2 benar | Nur 2 | 选项1 | The former | The first and the third
The last two | Les deux premières | Las dos primeras | Die ersten beiden | 前两项 | 前者 | Первые два
1-3 | Answers one and two
"""
ABOUT_ALL = """
उपरोक्त सभी | इनमें से कोई नहीं | Alle oben genannten | Keine der genannten Antworten | Beides | Above all
Все вышеперечисленное | Ничего из перечисленного | Все ответы верны | Усі відповіді правильні
Each of the above | Two of the above | Everything listed above | A combination of the above treatments
Same as the previous one | Toutes les réponses ci-dessus | Aucune de ces réponses
Toutes les reponses precedentes | Les deux | Todas son correctas | Ninguna | Nenhuma das opções
Tutte le precedenti | Nessuna delle risposte | Alle bovenstaande | Inget av ovanstående
Kaikki edellä mainitut | A fentiek mindegyike | Wszystkie powyższe | Všechny výše uvedené | Sve navedeno
Toate cele de mai sus | Yukarıdakilerin hepsi | HİÇBİRİ | Semua di atas | Semua jawaban benar
Lahat ng nabanggit | Tất cả các đáp án trên | Tat ca deu dung | Yote hapo juu | Duk abin da ke sama
Όλα τα παραπάνω | כל התשובות נכונות | جميع ما سبق | همه موارد | مندرجہ بالا تمام | উপরের সবগুলো
மேற்கூறிய அனைத்தும் | పైవన్నీ | ถูกทุกข้อ | 三者都是 | 都不对 | 上記のすべて | いずれでもない
위의 모든 것 | ከላይ ያሉት ሁሉም | ყველა ზემოთ ჩამოთვლილი | ಮೇಲಿನ ಎಲ್ಲವೂ | Дээрх бүгд
Todas las respuestas son válidas | No correct answer | All except thrips | 四个选项都对
"""
DISEASES = ("Rust", "Smut", "Thrips")


@pytest.mark.parametrize("pointer", each(BY_LABEL + ABOUT_ALL))
def test_a_pointer_in_any_language_keeps_the_stored_order(pointer):
    assert keeps_its_order(*DISEASES, pointer)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Which part is the stigma?", "A | B | C | D"),
        ("Which part is the stigma?", "(b) | (a) | (d) | No part is"),
        ("Какая часть является рыльцем?", "А | Б | В | Г"),
        ("Which is a fungus? A) Rust B) Thrips C) Frost", "Rust | Thrips | Frost"),
        ("Which rate is safe?", "100 kg | 200 kg | 300 kg | 1 et 2"),
        ("Which is a fungus?", "Rust | Smut | Alle oben genannten | Thrips | None of the above"),
        ("Какие болезни вызывают грибы?", "Ржавчина | Головня | Всё указанное выше | Трипсы"),
        # None of these languages has a list of words.
        ("Pa rai sy'n glefydau ffwngaidd?", "Rhwd | Parddu | Llwydni | Pob un o'r uchod"),
        ("Yiziphi izifo ezibangelwa isikhunta?", "Ukugqwala | Isikhunta | Ukubola | Konke okungenhla"),
        ("Аль нь мөөгөнцрийн өвчин вэ?", "Зэв | Харуу | Хөгц | Дээрх бүгд"),
        ("ರೋಗ ಯಾವುದು?", "ತುಕ್ಕು | ಕಾಡಿಗೆ | ಎಲ್ಲವೂ"),
    ],
)
def test_questions_whose_order_matters_or_may_matter_keep_it(text, options):
    assert keeps_its_order(*each(options), text=text)


POINTING_TEXTS = """
Of options A and B, which is a fungus? | Option A is a fungus. Which other option is one too?
Which is best? Choose D if you are not sure. | Which is a fungus? If unsure, answer (d).
Which of the first two options is fungal? | Pick the last option if none fits. | Is option 2 a fungus?
Option a is a fungus. Which other is too? | What does plot B have that plot A lacks?
Of A and B, which is worse?
Which of (a) and (b) is a fungus? | Choose 4 if you are not sure. | Which of the first two is a fungus?
Entre las opciones A y B, ¿cuál es un hongo? | Wählen Sie Antwort D, wenn Sie unsicher sind.
选项A是真菌，还有哪个是？ | A选项是真菌，还有哪个是？ | Вариант Б является грибом. Какой ещё?
OF OPTIONS A AND B, WHICH IS A FUNGUS? | O'r dewisiadau A a B, pa un sy'n ffwng?
"""


@pytest.mark.parametrize("text", each(POINTING_TEXTS))
def test_a_question_that_points_at_its_options_keeps_the_stored_order(text):
    options = (*DISEASES, "Mites")

    assert keeps_its_order(*options, text=text)
    assert changes_meaning(question(*options, text=text), options[::-1])


def test_a_context_or_preamble_that_points_at_an_option_keeps_the_stored_order():
    for field in ("context", "preamble"):
        asked = question(*DISEASES, "Unsure").model_copy(update={field: "Choose D if you are not sure."})

        assert {shown_options(asked, seed, 1) for seed in range(8)} == {asked.options}


@pytest.mark.parametrize(
    "text",
    [
        "What ails plot B?",
        "Apart from A, which is a fungus?",
        "Plot A is wet and plot B dry. What ails plot A?",
    ],
)
def test_letters_that_may_be_labels_keep_the_order_but_spoil_no_recorded_answer(text):
    options = (*DISEASES, "Mites")

    assert keeps_its_order(*options, text=text)
    assert not changes_meaning(question(*options, text=text), options[::-1])


LEANING = """
As above, but split in two | Same, but split in two | The same plus potash | Same rate but in spring | Ditto
As above in spring | The above with lime | Like the previous one, but later | Wie oben, aber im Herbst
Lo mismo, pero en dos veces | Comme ci-dessus, mais au printemps | То же, но весной
Same dose split in two | As before, but in spring | Like the first, but later | Half of each | 两种肥料混合
None of the avobe
A mix of the two | Mix the two products | Una mezcla de los dos | Both fertilisers | Neither product
Ambos fertilizantes | Beide Dünger | Apply both | All three fertilisers | Ningunha das anteriores
Non of the above | All of the abov | All of the abvoe | Non of the abov | Noneof theabove | Al of these
Ninguna de las anterioes | Kiene der genannten | NOTA | AOTA | N.O.T.A.
"""


@pytest.mark.parametrize("option", each(LEANING))
def test_an_option_that_leans_on_earlier_ones_keeps_the_stored_order(option):
    options = ("Urea", "DAP", option, "Lime")

    assert keeps_its_order(*options)
    assert changes_meaning(question(*options), options[::-1])


def test_a_closing_option_in_a_language_that_is_like_a_listed_one_stays_last():
    options = ("Ferruxe", "Carbón", "Mildeu", "Ningunha das anteriores")

    assert keeps_its_order(*options, text="Cal destas enfermidades é causada por un fungo?")


ORDINARY_TEXTS = """
A farmer sees spots. A week later they spread. What is it? | Which crop is rich in vitamin A?
Which disease lowers vitamins A, C and D? | What lives in the A and B horizons?
What looks like B deficiency?
What follows a lack of N, P or B? | Which thrives at 25 C and a high C:N ratio?
Which is a fungus? C | What is seen (Fig. 1, B and C)? | What does 2,4-D fail to cure?
Which is a fungus? Answer A, B, C or D. | Which is a fungus? Choose one of the options A-D.
What raises soil organic C? | What strikes in the first two weeks?
Choose a more likely cause. | Choose 2 options. | What is the first choice of A. solani researchers?
What Is A Fungal Disease? | WHICH IS A FUNGUS? | Which is the best answer a farmer can give?
A doença da folha é qual? | ¿A qué se debe la mancha? | В каком случае желтеют листья?
缺乏维生素A和维生素D会怎样
"""
ORDINARY_OPTIONS = """
The same | Same as the control | Both roots and leaves | Split in two | At the two-leaf stage
Medium and above
As needed, but early | Above 30 °C, but dry | Water from above, early | In the previous season, before sowing
All of the grove | As previous crops allow
"""


@pytest.mark.parametrize(
    ("text", "last"),
    [(text, "Mites") for text in each(ORDINARY_TEXTS)]
    + [("Which?", last) for last in each(ORDINARY_OPTIONS)],
)
def test_words_and_letters_that_point_at_no_option_leave_the_shuffle_on(text, last):
    asked = question(*DISEASES, last, text=text)

    assert {shown_options(asked, 0, repeat)[-1] for repeat in range(1, 5)} == set(asked.options)
    assert not changes_meaning(asked, asked.options[::-1])


ORDINARY = [
    ("Which nutrient is short?", "N | P | K | B"),
    ("Which nutrient is short?", "Fe | Mg | Ca | Zn"),
    ("Which nutrient is short?", "N deficiency | B deficiency | Drought | Frost"),
    ("Which do carrots give?", "Vitamin A | Vitamin B | Vitamin C | Iron"),
    ("Which genotype is dwarf?", "AA | Aa | aa | Any genotype"),
    ("Which pathogen is it?", "A. solani | B. cinerea | A mite or B. tabaci | C. gloeosporioides"),
    ("What is the cause?", "A fungus | A lack of vitamin C | A virus | A C3 weed"),
    ("Which bed is wetter?", "Bed A | Bed B | Bed C | Bed D"),
    ("How many seeds go in a hole?", "1 | 2 | 3 | 4"),
    ("Combien de graines par trou ?", "1 à 2 | 3 à 4 | 5 à 6 | 7 à 8"),
    ("How warm is the soil?", "1 to 2 °C | 3 to 4 °C | Frozen | 20 C"),
    ("How many lesions are there?", "Zero | 1-3 | 4-6 | Dozens"),
    ("Is the claim right?", "True | Not true | False"),
    ("Which instar is it?", "First | Second | Third | Last"),
    ("Where is the cut made?", "Above | Below | At the node | Through the bud"),
    ("下列说法正确的有", "①② | ①③ | ②③④ | ①④"),
    ("哪种气体促进果实成熟", "甲烷和乙烯 | 均匀的氧气 | 维生素C | 全氮"),
    ("哪种物质是遗传物质", "DNA | RNA | ATP | 蛋白质"),
    (
        "Qual parte da planta é atacada?",
        "A folha e a raiz | O caule | Todas as folhas | A flor | O fruto verde",
    ),
    ("Quelle maladie voit-on sur la photo ?", "Rouille | Charbon | Oïdium | Mildiou de la vigne"),
    ("Welche Krankheit zeigt das Blatt?", "Rost | Brand | Schorf | Echter Mehltau"),
    ("Какая болезнь видна на листе?", "Ржавчина | Гниль, а в жару ожог | Парша | Мучнистая роса"),
    ("गेहूँ का रोग कौन सा है?", "रतुआ | कंडुआ | झुलसा | चूर्णिल आसिता"),
    ("Penyakit apa yang terlihat pada daun?", "Karat | Blas | Tungro | Hawar daun bakteri"),
    ("Diagnose leaf symptoms, case 17", "Rust | Smut | Scab | Late blight"),
    ("Pa un sy'n glefyd ffwngaidd?", "Rhwd | Parddu | Llwydni | Malltod"),
]


@pytest.mark.parametrize(("text", "options"), ORDINARY)
def test_ordinary_questions_in_any_language_are_shuffled(text, options):
    asked = question(*each(options), text=text)

    orders = [shown_options(asked, 0, repeat) for repeat in range(1, len(asked.options) + 1)]

    assert {order[-1] for order in orders} == set(asked.options)
    assert not any(changes_meaning(asked, order) for order in orders)


def test_ordinary_questions_keep_the_order_that_recorded_answers_were_given_to():
    asked = [question(*each(options), text=text) for text, options in ORDINARY]
    asked.append(question(*CROPS, "All of the above"))

    assert digest([shown_options(one, 0, 1) for one in asked])[:16] == "9fac7af1ddcb881d"


@pytest.mark.parametrize("number", range(6))
def test_options_that_all_hold_a_number_point_at_nothing(number):
    assert not keeps_its_order(*choice_rows(6)[number]["options"])


@pytest.mark.parametrize(
    ("last", "order", "changed"),
    [
        ("A et B", (2, 1, 0, 3), True),
        ("A et B", (0, 1, 2, 3), False),
        ("A et B", (), False),
        ("Alle oben genannten", (0, 1, 3, 2), True),
        ("Alle oben genannten", (2, 0, 1, 3), False),
        ("All of the above", (2, 0, 1, 3), False),
    ],
)
def test_a_shown_order_changes_the_meaning_where_it_moves_what_is_pointed_at(last, order, changed):
    asked = question(*DISEASES, last)

    assert changes_meaning(asked, [asked.options[place] for place in order]) == changed
