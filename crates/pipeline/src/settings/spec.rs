//! What is known of a setting, and the macro that declares them.

use std::ops::Deref;

use anyhow::Result;

/// The heading in `--help`. A change in `Model` means loading weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Picture,
    Sampling,
    Model,
}

/// How a value is written, which decides what a comma or a list means in a prompt file and in a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Kept exactly as it was written.
    Text,
    Whole,
    Number,
    Name,
    Size,
    FactorOrSize,
    /// One value that is itself a list of numbers.
    Numbers,
    Path,
    PathAndStrength,
}

/// What a change of the setting means for a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Another case of the same question, such as a seed. Scores are averaged over these.
    Repeat,
    /// Another question, such as CFG. It has its own references and its own plots.
    Question,
    /// Another way to answer it, such as a sampler, or anything that trades accuracy for speed. It shares the reference.
    Method,
}

/// Where a job states a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stated {
    /// Under its own name, unless it has its default. So a new setting changes no stored identity.
    UnlessDefault,
    Always,
    /// Within the value of this other setting, as `width` is within `size`.
    Within(&'static str),
    /// It only stands for other settings or for several jobs.
    Nowhere,
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub name: &'static str,
    /// What other tools call it.
    pub aliases: &'static [&'static str],
    pub short: Option<char>,
    pub help: &'static str,
    pub placeholder: &'static str,
    pub group: Group,
    pub kind: Kind,
    pub role: Role,
    pub stated: Stated,
    pub repeatable: bool,
    /// Those that no longer count in lower layers once this one is given.
    pub(super) hides: &'static [&'static str],
    /// It means something only beside one of these, as `hires-steps` does beside `hires`.
    pub serves: &'static [&'static str],
    pub(super) check: fn(&str) -> Result<()>,
}

impl Spec {
    pub(super) const fn new(name: &'static str, group: Group, kind: Kind, role: Role) -> Self {
        let placeholder = match kind {
            Kind::Text => "TEXT",
            Kind::Whole => "N",
            Kind::Number => "X",
            Kind::Name => "NAME",
            Kind::Size => "WxH",
            Kind::FactorOrSize => "X|WxH",
            Kind::Numbers => "LIST",
            Kind::Path => "FILE",
            Kind::PathAndStrength => "FILE[:STRENGTH]",
        };
        Self {
            name,
            aliases: &[],
            short: None,
            help: "",
            placeholder,
            group,
            kind,
            role,
            stated: Stated::UnlessDefault,
            repeatable: false,
            hides: &[],
            serves: &[],
            check: |_| Ok(()),
        }
    }

    pub(super) const fn also(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub(super) const fn short(self, letter: char) -> Self {
        Self { short: Some(letter), ..self }
    }

    pub(super) const fn placeholder(self, placeholder: &'static str) -> Self {
        Self { placeholder, ..self }
    }

    pub(super) const fn stated(self, stated: Stated) -> Self {
        Self { stated, ..self }
    }

    pub(super) const fn repeated(self) -> Self {
        Self { repeatable: true, ..self }
    }

    pub(super) const fn hides(self, hides: &'static [&'static str]) -> Self {
        Self { hides, ..self }
    }

    pub(super) const fn serves(self, serves: &'static [&'static str]) -> Self {
        Self { serves, ..self }
    }

    pub fn is_path(&self) -> bool {
        matches!(self.kind, Kind::Path | Kind::PathAndStrength)
    }

    pub fn is_sampler_parameter(&self) -> bool {
        self.stated == Stated::Within("sampler")
    }

    /// Whether one value of the setting is itself a list.
    pub fn takes_a_list(&self) -> bool {
        self.repeatable || self.kind == Kind::Numbers
    }
}

impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// A setting whose values have the type `T`.
pub struct Setting<T> {
    pub spec: Spec,
    pub(super) read: fn(&str) -> Result<T>,
}

impl<T> Deref for Setting<T> {
    type Target = Spec;

    fn deref(&self) -> &Spec {
        &self.spec
    }
}

/// Makes a static for each setting, the list `OPTIONS`, and the struct `Plain` of those that end in `=> field = default`.
macro_rules! settings {
    ($(
        #[doc = $help:literal]
        $constant:ident: $type:ty = $read:path, ($name:literal, $group:ident, $kind:ident, $role:ident)
        $(.$method:ident($($argument:expr)?))*
        $(=> $field:ident = $default:expr)?;
    )*) => {
        $(
            pub static $constant: Setting<$type> = Setting {
                spec: Spec {
                    help: $help.trim_ascii(),
                    check: |text| $read(text).map(drop),
                    ..Spec::new($name, Group::$group, Kind::$kind, Role::$role)$(.$method($($argument)?))*
                },
                read: $read,
            };
        )*

        /// Every setting, in the order of `--help`.
        pub static OPTIONS: &[&Spec] = &[$(&$constant.spec),*];

        /// The settings that a job holds just as they were given.
        #[derive(Clone, Debug)]
        pub struct Plain {
            $($(pub $field: $type,)?)*
        }

        impl Plain {
            pub(crate) fn new(settings: &Settings) -> Self {
                Self { $($($field: settings.value(&$constant).unwrap_or_else(|| $default),)?)* }
            }

            pub(crate) fn facts(&self) -> Vec<Fact<'static>> {
                vec![$($(Fact::plain(&$constant, &self.$field, &$default),)?)*]
            }
        }
    };
}

pub(super) use settings;
