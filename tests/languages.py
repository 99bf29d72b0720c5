"""One short article, written for these tests, in several languages. Each line is a paragraph."""

ARTICLES = {
    "en": """The ferry leaves the harbour at seven, and most passengers have coffee on deck.
By noon it has passed two islands that belong to the province. Nobody lives there in winter.
Tickets can be bought with cash or by card from a small office near the gate.
Cyclists board first, followed by cars, while lorries wait until the very end.
When the wind is strong the captain takes a longer route along the coast, which adds an hour to the journey.""",
    "de": """Die Fähre verlässt den Hafen um sieben Uhr, und die meisten Fahrgäste trinken an Deck einen Kaffee.
Bis zum Mittag hat sie zwei Inseln passiert, die zur Provinz gehören. Im Winter wohnt dort niemand.
Fahrkarten kann man bar oder mit Karte in einem kleinen Büro neben dem Tor kaufen.
Radfahrer gehen zuerst an Bord, danach folgen die Autos, während Lastwagen bis zum Schluss warten.
Wenn der Wind stark ist, wählt der Kapitän einen längeren Weg entlang der Küste, was eine Stunde kostet.""",
    "ru": """Паром выходит из гавани в семь часов, и большинство пассажиров пьёт кофе на палубе.
К полудню он проходит два острова, которые принадлежат области. Зимой там никто не живёт.
Билеты можно купить за наличные или по карте в небольшой кассе, расположенной у ворот.
Первыми на борт поднимаются велосипедисты, за ними едут машины, а грузовики ждут до самого конца.
Когда ветер сильный, капитан выбирает длинный путь вдоль берега, что добавляет к поездке целый час.""",
    "ar": """تغادر العبارة الميناء في الساعة السابعة، ويشرب معظم الركاب القهوة على سطحها.
وعند الظهر تكون قد مرت بجزيرتين تابعتين للمحافظة. ولا يسكن أحد هناك في فصل الشتاء.
يمكن شراء التذاكر نقدا أو بالبطاقة من مكتب صغير يقع بالقرب من البوابة.
يصعد راكبو الدراجات أولا، ثم تأتي السيارات، بينما تنتظر الشاحنات حتى النهاية.
وعندما تشتد الرياح يختار القبطان طريقا أطول على امتداد الساحل، مما يضيف ساعة كاملة إلى الرحلة.""",
    "hi": """नौका सुबह सात बजे बंदरगाह से निकलती है, और अधिकतर यात्री छत पर बैठकर कॉफ़ी पीते हैं।
दोपहर तक वह प्रांत के दो द्वीपों को पार कर लेती है। सर्दियों में वहाँ कोई नहीं रहता।
टिकट फाटक के पास बने छोटे दफ़्तर से नकद या कार्ड देकर खरीदे जा सकते हैं।
साइकिल वाले सबसे पहले चढ़ते हैं, फिर कारें आती हैं, जबकि ट्रक अंत तक इंतज़ार करते हैं।
हवा तेज़ होने पर कप्तान किनारे का लंबा रास्ता चुनता है, जिससे यात्रा में एक घंटा बढ़ जाता है।""",
    "ko": """여객선은 아침 일곱 시에 항구를 떠나고, 대부분의 승객은 갑판 위에서 커피를 마신다.
정오가 되면 배는 이 지방에 속한 두 섬을 지난다. 겨울에는 그곳에 아무도 살지 않는다.
표는 정문 옆에 있는 작은 사무실에서 현금이나 카드로 살 수 있다.
자전거를 탄 사람이 먼저 오르고 그 뒤에 승용차가 들어가며, 화물차는 맨 끝까지 기다린다.
바람이 센 날에는 선장이 해안을 따라 더 먼 길을 택하기 때문에 여행이 한 시간 더 걸린다.""",
    "zh": """渡轮早上七点离开港口，大多数乘客都会在甲板上一边喝咖啡，一边看海。
到了中午，它已经驶过属于本省的两座小岛。冬天那里没有人居住。
船票可以在大门旁边的小售票处购买，现金和银行卡都能使用。
骑自行车的人最先上船，随后是小汽车，而货车要一直等到最后。
风大的时候，船长会选择沿着海岸的较长航线，这样整个旅程就要多花一个小时。""",
    "ja": """フェリーは朝七時に港を出て、ほとんどの乗客は甲板でコーヒーを飲みます。
正午までに、県に属する二つの島を通り過ぎます。冬にはそこに誰も住んでいません。
切符は門のそばにある小さな窓口で、現金かカードで買うことができます。
自転車の人が最初に乗り、次に乗用車が続き、トラックは最後まで待たされます。
風が強い日には船長が海岸沿いの長い航路を選ぶので、旅は一時間ほど延びます。""",
    "th": """เรือข้ามฟากออกจากท่าตอนเจ็ดโมงเช้า และผู้โดยสารส่วนใหญ่นั่งดื่มกาแฟอยู่บนดาดฟ้า
พอถึงเที่ยงวันเรือก็แล่นผ่านเกาะสองแห่งที่เป็นของจังหวัด ในฤดูหนาวไม่มีใครอาศัยอยู่ที่นั่น
ตั๋วซื้อได้ด้วยเงินสดหรือบัตรที่สำนักงานเล็กใกล้ประตูทางเข้า
คนขี่จักรยานจะขึ้นเรือก่อน ตามด้วยรถยนต์ ส่วนรถบรรทุกต้องรอจนถึงท้ายสุด
เมื่อลมแรงกัปตันจะเลือกเส้นทางที่ยาวกว่าเลียบชายฝั่ง ซึ่งทำให้การเดินทางนานขึ้นอีกหนึ่งชั่วโมง""",
}


def page_of(article):
    """An article as a web page, among menus."""
    links = "".join(f'<li><a href="/{word}">{word}</a></li>' for word in ("Home", "Timetable", "Contact"))
    paragraphs = "".join(f"<p>{line}</p>" for line in article.splitlines())
    return (
        '<!doctype html><html><head><meta charset="utf-8"><script>track("visit")</script></head><body>'
        f"<nav><ul>{links}</ul></nav><article>{paragraphs}</article><footer>All rights reserved</footer></body></html>"
    )
