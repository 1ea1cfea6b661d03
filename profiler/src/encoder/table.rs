//! The static encoder: the mean of a model's input word embeddings.

use super::{
    backend::{BackendError, Embedding, Fetch},
    unigram::Unigram,
    wordpiece::WordPiece,
};
use crate::vector::{mean_of_rows, normalise};
use safetensors::{Dtype, tensor::Metadata};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom},
};

/// The name of the word embeddings in a BERT checkpoint. Some put `bert.` before it.
const TENSOR: &str = "embeddings.word_embeddings.weight";
/// Many rows for each system call.
const READ_BUFFER_BYTES: usize = 1 << 16;
/// What the largest magnitude becomes, so that the table uses the whole range of a byte.
const QUANTISED_MAX: f32 = i8::MAX as f32;

pub(super) struct TableEncoder {
    tokenizer: Tokenizer,
    /// A row for each token, times its weight, with the largest magnitude of all scaled to 127.
    table: Vec<i8>,
    width: usize,
}

impl TableEncoder {
    /// With its fingerprint. Reads the file a row at a time, since it is four times the size of the table.
    pub fn load(source: &str, fetch: Fetch) -> Result<(Self, String), BackendError> {
        let vocabulary = fs::read(fetch(source, "tokenizer.json")?)?;
        let tokenizer = Tokenizer::parse(&vocabulary)?;
        let mut matrix = StoredMatrix::find(File::open(fetch(source, "model.safetensors")?)?)?;
        if tokenizer.largest_id() as usize >= matrix.rows {
            return Err("the vocabulary is larger than the table of embeddings".into());
        }

        let mut hash = Sha256::new_with_prefix(&vocabulary);
        let mut largest = f32::MIN_POSITIVE;
        matrix.read_rows(|id, row| {
            hash.update(row);
            let weight = tokenizer.weight(id);
            for value in floats(row) {
                largest = largest.max(weight * value.abs());
            }
        })?;

        let mut table = Vec::with_capacity(matrix.rows * matrix.width);
        matrix.read_rows(|id, row| {
            let weight = tokenizer.weight(id);
            let quantised = floats(row).map(|value| (weight * value / largest * QUANTISED_MAX).round() as i8);
            table.extend(quantised);
        })?;
        let fingerprint = hex::encode(hash.finalize());
        Ok((Self { tokenizer, table, width: matrix.width }, fingerprint))
    }

    pub fn embed(&self, text: &str) -> Embedding {
        let tokens = self.tokenizer.tokenize(text);
        let mut vector = mean_of_rows(&self.table, self.width, &tokens);
        if matches!(self.tokenizer, Tokenizer::Unigram(_)) {
            // With weights, its length says only how rare the text's words are.
            normalise(&mut vector);
        }
        Embedding { vector, tokens }
    }

    pub fn knows(&self, word: &str) -> bool {
        matches!(self.tokenizer.tokenize(word)[..], [token] if token != self.tokenizer.unknown())
    }
}

enum Tokenizer {
    WordPiece(WordPiece),
    Unigram(Unigram),
}

impl Tokenizer {
    fn parse(json: &[u8]) -> Result<Self, BackendError> {
        #[derive(Deserialize)]
        struct File {
            model: Model,
        }
        #[derive(Deserialize)]
        struct Model {
            r#type: Option<String>,
        }
        let File { model } = serde_json::from_slice(json).map_err(|error| format!("tokenizer.json: {error}"))?;
        Ok(match model.r#type.as_deref() {
            Some("Unigram") => Self::Unigram(Unigram::parse(json)?),
            _ => Self::WordPiece(WordPiece::parse(json)?),
        })
    }

    fn tokenize(&self, text: &str) -> Vec<u32> {
        match self {
            Self::WordPiece(tokenizer) => tokenizer.tokenize(text),
            Self::Unigram(tokenizer) => tokenizer.tokenize(text),
        }
    }

    fn largest_id(&self) -> u32 {
        match self {
            Self::WordPiece(tokenizer) => tokenizer.largest_id(),
            Self::Unigram(tokenizer) => tokenizer.largest_id(),
        }
    }

    fn unknown(&self) -> u32 {
        match self {
            Self::WordPiece(tokenizer) => tokenizer.unknown,
            Self::Unigram(tokenizer) => tokenizer.unknown,
        }
    }

    /// A WordPiece vocabulary does not say how frequent its pieces are.
    fn weight(&self, id: usize) -> f32 {
        match self {
            Self::WordPiece(_) => 1.0,
            Self::Unigram(tokenizer) => tokenizer.weight(id),
        }
    }
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    let (values, _rest) = bytes.as_chunks();
    values.iter().copied().map(f32::from_le_bytes)
}

/// The word embeddings within a safetensors file.
struct StoredMatrix {
    file: BufReader<File>,
    /// The offset of the first row.
    start: u64,
    rows: usize,
    width: usize,
}

impl StoredMatrix {
    /// A safetensors file is the length of its header, the header as JSON, and the data.
    fn find(file: File) -> Result<Self, BackendError> {
        let mut file = BufReader::with_capacity(READ_BUFFER_BYTES, file);
        let mut prefix = [0; size_of::<u64>()];
        file.read_exact(&mut prefix)?;
        let header_bytes = u64::from_le_bytes(prefix);
        let header: Metadata = serde_json::from_reader(file.by_ref().take(header_bytes))?;
        let tensor = header.info(TENSOR).or_else(|| header.info(&format!("bert.{TENSOR}")));
        let tensor = tensor.ok_or_else(|| format!("model.safetensors has no {TENSOR}"))?;

        let data_start = prefix.len() as u64 + header_bytes;
        let (tensor_start, tensor_end) = tensor.data_offsets;
        if file.get_ref().metadata()?.len() < data_start + tensor_end as u64 {
            return Err("model.safetensors is cut short".into());
        }
        match (tensor.dtype, tensor.shape.as_slice()) {
            (Dtype::F32, &[rows, width]) if width > 0 => {
                Ok(Self { file, start: data_start + tensor_start as u64, rows, width })
            }
            _ => Err(format!("{TENSOR} is not a matrix of 32-bit floats").into()),
        }
    }

    /// Hands over the number and the bytes of each row, from the first.
    fn read_rows(&mut self, mut visit: impl FnMut(usize, &[u8])) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.start))?;
        let mut row = vec![0; self.width * size_of::<f32>()];
        for id in 0..self.rows {
            self.file.read_exact(&mut row)?;
            visit(id, &row);
        }
        Ok(())
    }
}
