"""The commonest function words of each language, in the role of Gopher's eight English ones.

An entry is a whole word. One with a star is matched as part of a word on that side: particles, endings, and the words
of scripts that have no spaces.
"""

from collections import Counter

_LISTS = """
af die van en in is het te nie om wat
am እና ነው ላይ ወደ ውስጥ ጋር ግን ወይም የ* በ* ለ*
ar في من على إلى أن عن مع التي الذي هذا أو لا ما وال* بال*
az və bu ilə üçün bir də da ki olan hər ya öz
be і у на не з да што ў па як
bg и на в да се за от с е че
bn এবং ও এই করে না থেকে যে হয় জন্য এ তার বা আর করা *ের
bo *དང་* *ཀྱི་* *གི་* *ནས་* *ཡིན* *ཡོད* *པའི་* *བའི་*
bs i je u da se na za su od sa
ca de la i el que a en per les amb
cs a se na v je že s z o do
cy y a yn i o ar yr ei mae ac
da og i at er en til på det af med
de der die und in den von zu das mit ist
dz *དང་* *གི་* *ལུ་* *ཨིན* *ཡོད* *འདི་* *ནང་* *ཚུ་*
el και το να του η της την με σε για καὶ τὸ νὰ
eo la de kaj en al estas ne por ke kun
es de la que el en y a los se por
et ja on ei et ka kui või see oma mis ning oli
eu eta da ez bat du ere izan edo dira bere zen baina
fa و در به از که این را با است برای
fi ja on ei että se oli tai kun myös ovat mutta sekä joka
fr de la le et les des en un du est à que
ga an agus na a ar i is go le ag
gl de a o e que en do da para un
gu અને છે આ કે માટે પર પણ એક તે *માં
he של את על לא עם הוא כל זה או גם אם כי וה*
hi के है में की और से का को पर हैं
hr i je u da se na za su od s
hu a az és hogy nem is egy van meg vagy
hy և է ու են որ էր այս համար իր կամ
id yang dan di dengan untuk dari ini dalam tidak atau
is og að í á er sem til um við með
it di e il la che in a per un del
ja *の* *に* *は* *を* *た* *が* *で* *て*
ka და არ რომ ეს ამ თუ არის უნდა მისი ან იყო
kk және мен бұл үшін бір да де бар осы немесе *ның *нің
km *និង* *ការ* *បាន* *ដែល* *នៅ* *មាន* *ជា* *ក្នុង*
kn ಮತ್ತು ಈ ಎಂದು ಒಂದು ಹಾಗೂ ಅಥವಾ *ಲ್ಲಿ *ನ್ನು *ಗೆ *ದೆ
ko *은 *는 *을 *를 *에 *에서 *고 *다.* *요.*
lo *ແລະ* *ການ* *ທີ່* *ໃນ* *ໄດ້* *ຂອງ* *ເປັນ* *ມີ*
lt ir kad į su yra iš ar tai o bet savo buvo
lv un ir ar no par ka uz kas vai arī lai
mk и на во да се за од со е што
ml ഒരു ഈ എന്ന *ും *ന്ന *ാണ്* *ന്റെ *ക്ക് *ുന്നു* *ിൽ
mn нь болон энэ бол юм нэг байна гэж *ийн *ын
mr आणि आहे या व हे की तर आहेत *च्या *ला *ने
ms yang dan di dengan untuk dari ini dalam tidak atau
my *သည်* *ကို* *များ* *နှင့်* *တွင်* *မှာ* *တယ်* *ပြီး*
ne र छ पनि यो हो तथा वा *को *मा *ले
nl de van het een en in is dat op te
nn og i er det på til som av å med
no og i er det på til som av å med
pa ਦੇ ਹੈ ਦੀ ਅਤੇ ਨੂੰ ਦਾ ਵਿੱਚ ਨੇ ਤੋਂ ਤੇ
pl i w na z się do nie że jest to
pt de a o que e do da em para com
ro de și şi în la a cu pe din este să
ru и в не на с что по как к для из или
si සහ හා මේ ඒ ද බව සඳහා ඇති හෝ කර *ට
sk a sa na v je že s z o do
sl in je v na se za da so z ki
sq të e në dhe i me për që një nga
sr и је у да се на за су i je u da se na
sv och i att en som är på av för med
sw na ya wa kwa katika ni za la cha kuwa
ta ஒரு மற்றும் இந்த என்று *ும் *ில் *க்கு *ிய *ாக *து
te మరియు ఈ ఒక కూడా లేదా *లో *కు *ని *ను *కి
th *ที่* *และ* *การ* *ใน* *ของ* *เป็น* *ได้* *ไม่* *ให้* *มี*
tl ang ng sa na at mga ay may para ito
tr ve bir bu için ile da de olarak veya her çok daha
uk і в у на не з що до та для
ur کے میں کی ہے اور سے کا کو نے پر
uz va bu bilan uchun bir ham yoki ва бу билан учун бир ҳам
vi và của là có các trong được cho không những
zh *的* *了* *是* *在* *和* *有* *也* *就* *不*
"""


def _needle(entry: str) -> str:
    return f" {entry} ".replace(" *", "").replace("* ", "")


#: By language, the strings to look for.
STOP_WORDS = {code: tuple(map(_needle, words)) for code, *words in map(str.split, _LISTS.strip().splitlines())}

#: In a language with no list, a stop word is any word that comes this often among the first characters.
_LEAST_COUNT, _LEAST_SHARE, _CHARACTERS = 3, 0.01, 5000


def count_stop_words(text: str, language: str) -> int:
    """How many different ones the text has. Every language has very frequent words, and gibberish has none."""
    if language in STOP_WORDS:
        return sum(word in text for word in STOP_WORDS[language])
    words = text[:_CHARACTERS].split()
    least = max(_LEAST_COUNT, _LEAST_SHARE * len(words))
    return sum(count >= least and any(map(str.isalpha, word)) for word, count in Counter(words).items())
