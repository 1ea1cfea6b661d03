//! Whether a question asks for prose. Two such replies never agree, so a second call has little to add.

/// A problem with an answer to compare mostly has this many numbers, or a sign of mathematics.
const NUMBERS_OF_A_PROBLEM: usize = 2;
const SIGNS_OF_A_PROBLEM: [char; 3] = ['=', '\\', '^'];
/// In another language, a message with fewer numbers than this is taken to be quoting dates and orders.
const MOST_WORDS_PER_NUMBER: usize = 4;
/// Among a request's opening words, these outweigh its numbers.
const VERBS_OF_WRITING: [&str; 3] = ["write", "draft", "compose"];
const OPENING_WORDS: usize = 4;
/// A person who speaks of their own affairs, or asks for a piece of writing, wants more than a word.
const WORDS_OF_A_REQUEST: &str = "i my me our please help advice advise suggest recommend write draft compose create \
    rewrite translate summarise summarize explain describe discuss compare list provide why";
const STARTS_OF_A_REQUEST: [&str; 4] = ["how to ", "how do ", "how does ", "how can "];
/// English has one of these in any sentence or two.
const ENGLISH_WORDS: &str = "the is are was were of and to what which who how does did it that this with for";

/// It knows English. In another language, it takes any question that is not plainly a problem for a request.
pub(super) fn asks_for_prose(question: &str) -> bool {
    let text = question.to_lowercase();
    let words: Vec<&str> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let numbers = words.iter().filter(|word| word.starts_with(|c: char| c.is_ascii_digit())).count();
    let has_any = |list: &str| list.split(' ').any(|listed| words.contains(&listed));
    let is_english = has_any(ENGLISH_WORDS);
    let is_full_of_numbers = is_english || numbers * MOST_WORDS_PER_NUMBER >= words.len();
    let is_a_problem = numbers >= NUMBERS_OF_A_PROBLEM && is_full_of_numbers || text.contains(SIGNS_OF_A_PROBLEM);
    let asks_for_writing = words.iter().take(OPENING_WORDS).any(|word| VERBS_OF_WRITING.contains(word));
    if is_a_problem {
        return asks_for_writing && !text.contains(SIGNS_OF_A_PROBLEM);
    }
    !is_english || has_any(WORDS_OF_A_REQUEST) || STARTS_OF_A_REQUEST.iter().any(|start| text.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_for_help_is_told_from_a_question_with_an_answer() {
        for request in [
            "Mi pedido 4471 del 3 de mayo no ha llegado",
            "Please write 300 words on 1848.",
            "My card was charged twice.",
        ] {
            assert!(asks_for_prose(request), "{request}");
        }
        for question in ["¿Cuánto es 347 por 29?", "Which city is the capital of Peru?", "Solve x = y + 2, please."] {
            assert!(!asks_for_prose(question), "{question}");
        }
    }
}
