//! A small XML tree that can be edited and written back. It expands no entities and nests little.

use std::{fmt, io};

use quick_xml::{
    Reader,
    escape::{resolve_predefined_entity, unescape},
    events::{BytesStart, Event},
};

use crate::format::io::{
    fault::{refusal, refuse},
    limits,
};

#[derive(Clone, Debug, Default)]
pub struct Element {
    /// An empty name marks text, a comment or the like, which `verbatim` holds as it was written.
    name: String,
    verbatim: String,
    attributes: Vec<(String, String)>,
    nodes: Vec<Element>,
}

pub fn is_ome(description: &[u8]) -> bool {
    let text = description.strip_prefix("\u{feff}".as_bytes()).unwrap_or(description);
    let opens_root =
        |word: &[u8]| matches!(word, [b'<' | b':', b'O', b'M', b'E', b'>' | b'\t'..=b' ']);
    text.trim_ascii_start().starts_with(b"<") && text.windows(5).any(opens_root)
}

fn malformed(error: impl fmt::Display) -> io::Error {
    let cause: String = error.to_string().escape_debug().take(200).collect();
    refusal(format!("its XML is malformed: {cause}"))
}

impl Element {
    /// Parses a document, and returns its root element.
    pub fn parse(text: &str) -> io::Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let mut reader = Reader::from_str(text);
        let mut open: Vec<Self> = Vec::new();
        let mut nodes = 0;
        loop {
            let start = reader.buffer_position() as usize;
            let node = match reader.read_event().map_err(malformed)? {
                Event::Start(_) if open.len() == limits::XML_DEPTH => {
                    refuse!("its XML nests deeper than the limit of {}", limits::XML_DEPTH)
                }
                Event::Start(tag) => {
                    open.push(Self::from_tag(&tag)?);
                    continue;
                }
                Event::Empty(tag) => Self::from_tag(&tag)?,
                Event::End(_) => open.pop().ok_or_else(|| malformed("a stray end tag"))?,
                Event::DocType(_) => refuse!("its XML has a DOCTYPE, and entities are not read"),
                Event::GeneralRef(name)
                    if !name.is_char_ref()
                        && resolve_predefined_entity(&String::from_utf8_lossy(&name)).is_none() =>
                {
                    refuse!("its XML uses an entity, and entities are not read")
                }
                Event::Eof => return Err(malformed("it ends early")),
                _ => {
                    let source = text.get(start..reader.buffer_position() as usize);
                    Self { verbatim: source.unwrap_or_default().to_owned(), ..Self::default() }
                }
            };
            nodes += 1;
            if nodes > limits::XML_NODES {
                refuse!("its XML has more than the limit of {} nodes", limits::XML_NODES);
            }
            match open.last_mut() {
                Some(parent) => parent.nodes.push(node),
                None if node.is_text() => {}
                None => return Ok(node),
            }
        }
    }

    fn from_tag(tag: &BytesStart) -> io::Result<Self> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut element = Self { name: text(tag.name().as_ref()), ..Self::default() };
        // The check for repeated names takes quadratic time.
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute.map_err(malformed)?;
            let value = unescape(&text(&attribute.value)).map_err(malformed)?.into_owned();
            element.attributes.push((text(attribute.key.as_ref()), value));
        }
        Ok(element)
    }

    fn is_text(&self) -> bool {
        self.name.is_empty()
    }

    /// Whether it has this name, in any namespace.
    pub fn is(&self, name: &str) -> bool {
        self.name.rsplit(':').next() == Some(name)
    }

    /// Makes an element in the same namespace. It is not inserted yet.
    pub fn new_child(&self, name: &str) -> Self {
        let prefix = self.name.rfind(':').map_or("", |colon| &self.name[..=colon]);
        Self { name: format!("{prefix}{name}"), ..Self::default() }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.trim().parse().ok()
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        match self.attributes.iter_mut().find(|(name, _)| name == key) {
            Some((_, old)) => *old = value.to_string(),
            None => self.attributes.push((key.to_owned(), value.to_string())),
        }
    }

    pub fn unset(&mut self, key: &str) {
        self.attributes.retain(|(name, _)| name != key);
    }

    /// Returns the text directly inside the element, with its escapes as they were written.
    pub fn text(&self) -> String {
        self.nodes.iter().map(|node| node.verbatim.trim()).collect()
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.nodes.iter().filter(|node| !node.is_text())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Self> {
        self.children().filter(move |child| child.is(name))
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.all(name).next()
    }

    pub fn child_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.all_mut(name).next()
    }

    pub fn all_mut(&mut self, name: &str) -> impl Iterator<Item = &mut Self> {
        self.nodes.iter_mut().filter(move |node| node.is(name))
    }

    pub fn descendant(&self, name: &str) -> Option<&Self> {
        self.children()
            .find_map(|child| if child.is(name) { Some(child) } else { child.descendant(name) })
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&mut Self) -> bool) {
        self.nodes.retain_mut(|node| node.is_text() || keeps(node));
    }

    /// Like `retain`, at every depth.
    pub fn prune(&mut self, keeps: &impl Fn(&Self) -> bool) {
        self.retain(|child| {
            child.prune(keeps);
            keeps(child)
        });
    }

    /// Inserts after the last child called `after`, or else first.
    pub fn insert(&mut self, after: &str, new: impl IntoIterator<Item = Self>) {
        let place = self.nodes.iter().rposition(|node| node.is(after)).map_or(0, |last| last + 1);
        self.nodes.splice(place..place, new);
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_text() {
            return f.write_str(&self.verbatim);
        }
        write!(f, "<{}", self.name)?;
        for (name, value) in &self.attributes {
            let value = quick_xml::escape::escape(value.as_str());
            // A parser would turn these into spaces.
            let value = value.replace('\n', "&#10;").replace('\r', "&#13;").replace('\t', "&#9;");
            write!(f, " {name}=\"{value}\"")?;
        }
        if self.nodes.is_empty() {
            return f.write_str("/>");
        }
        f.write_str(">")?;
        self.nodes.iter().try_for_each(|node| node.fmt(f))?;
        write!(f, "</{}>", self.name)
    }
}
