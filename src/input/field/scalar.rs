//! The getters for a field that holds a single value.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use strum::VariantArray;

use super::Field;
use crate::base::text::listed;
use crate::input::document::Value;
use crate::input::placeholders;
use crate::spec::{Image, duration};

impl<'a> Field<'a> {
    fn scalar(&self) -> Option<&'a str> {
        match &self.node.value {
            Value::Null => None,
            Value::Text(text) if text.contains('\0') => self.reject("it holds a NUL character; remove that"),
            Value::Text(text) => Some(text),
            Value::List(_) | Value::Map(_) => self.reject_value("write a single value here, not a list or an object"),
        }
    }

    /// Returns the text without the spaces around it. A blank text counts as absent.
    fn trimmed(&self) -> Option<&'a str> {
        match self.scalar()?.trim() {
            "" if self.is_required => self.reject("this field is required; give it a value"),
            "" => None,
            text => Some(text),
        }
    }

    /// Returns free text, such as a command's argument, exactly as it is. A `$NAME` inside such a text is often meant,
    /// so there is a warning only if the whole text is a placeholder.
    pub fn text(&self) -> Option<String> {
        let text = self.scalar()?;
        if self.placeholder_in(text) == Some(text) {
            self.warn(format!("{text} looks like a placeholder, and is passed on as it is"));
        }
        Some(text.to_owned())
    }

    /// Returns a name, a path or a reference, without the spaces around it. Any placeholder in it gets a warning.
    pub fn trimmed_text(&self) -> Option<String> {
        let text = self.trimmed()?;
        self.warn_if_placeholder(text);
        Some(text.to_owned())
    }

    fn warn_if_placeholder(&self, text: &str) {
        if let Some(placeholder) = self.placeholder_in(text).or_else(|| placeholders::capitals_in_arn(text)) {
            self.warn_of_placeholder(placeholder);
        }
    }

    fn warn_of_placeholder(&self, placeholder: &str) {
        self.warn(format!("{placeholder} looks like a placeholder, and is taken as it is"));
    }

    /// Parses the trimmed text with `parse`, and reports its error if it fails.
    pub fn parse_with<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        let text = self.trimmed()?;
        match parse(text) {
            Ok(value) => {
                self.warn_if_placeholder(text);
                Some(value)
            }
            Err(error) => self.reject_value(error.to_string()),
        }
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.parse_with(str::parse)
    }

    /// Parses an image reference. Examples often have words in capitals, such as `REGION`, for the user to replace, so
    /// these are pointed out.
    pub fn image(&self) -> Option<Image> {
        let text = self.node.text().unwrap_or_default().trim();
        let has_other_placeholder = placeholders::first_in(text).is_some();
        let capitals = if has_other_placeholder { None } else { placeholders::capitals_in_image(text) };
        let image = self.parse_with(|text| {
            text.parse::<Image>().map_err(|invalid| match capitals {
                Some(capitals) => format!("{capitals} looks like a placeholder, and {invalid}"),
                None => invalid.to_string(),
            })
        })?;
        if let Some(capitals) = capitals {
            self.warn_of_placeholder(capitals);
        }
        Some(image)
    }

    pub fn boolean(&self) -> Option<bool> {
        self.parse_with(|text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(format!("{text:?} is neither true nor false; write one of those")),
        })
    }

    /// Parses a boolean whose default is false.
    pub fn is_true(&self) -> bool {
        self.boolean().unwrap_or(false)
    }

    /// Parses a whole number within `range`. It may end in `.0`.
    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Option<T> {
        self.parse_with(|text| match text.trim_end_matches(".0").parse() {
            Ok(number) if range.contains(&number) => Ok(number),
            _ => Err(format!(
                "{text:?} does not fit here; write a whole number from {} to {}",
                range.start(),
                range.end()
            )),
        })
    }

    pub fn duration(&self) -> Option<Duration> {
        self.parse_with(duration)
    }

    /// Parses one of an enum's variants. Letter case does not matter, and `_` counts as `-`.
    pub fn keyword<T: VariantArray + Display + Copy>(&self) -> Option<T> {
        self.parse_with(|text| {
            let keyword = text.replace('_', "-");
            let variant = T::VARIANTS.iter().find(|variant| variant.to_string().eq_ignore_ascii_case(&keyword));
            variant.copied().ok_or_else(|| format!("{text:?} is not known; use one of {}", listed(T::VARIANTS)))
        })
    }
}
