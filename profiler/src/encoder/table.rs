//! The static encoder: the mean of a BERT model's input word embeddings.

use super::{
    backend::{BackendError, Embedding, Fetch},
    wordpiece::WordPiece,
};
use crate::vector::mean_of_rows;
use safetensors::{Dtype, tensor::Metadata};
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
    tokenizer: WordPiece,
    /// A row for each token, with the largest magnitude of all scaled to 127.
    table: Vec<i8>,
    width: usize,
}

impl TableEncoder {
    /// With its fingerprint. Reads the file a row at a time, since it is eight times the size of the table.
    pub fn load(source: &str, fetch: Fetch) -> Result<(Self, String), BackendError> {
        let vocabulary = fs::read(fetch(source, "tokenizer.json")?)?;
        let tokenizer = WordPiece::parse(&vocabulary)?;
        let mut matrix = StoredMatrix::find(File::open(fetch(source, "model.safetensors")?)?)?;
        if tokenizer.largest_id() as usize >= matrix.rows {
            return Err("the vocabulary is larger than the table of embeddings".into());
        }

        let mut hash = Sha256::new_with_prefix(&vocabulary);
        let mut largest = f32::MIN_POSITIVE;
        matrix.read_rows(|row| {
            hash.update(row);
            for value in floats(row) {
                largest = largest.max(value.abs());
            }
        })?;

        let mut table = Vec::with_capacity(matrix.rows * matrix.width);
        matrix.read_rows(|row| {
            let quantised = floats(row).map(|value| (value / largest * QUANTISED_MAX).round() as i8);
            table.extend(quantised);
        })?;
        let fingerprint = hex::encode(hash.finalize());
        Ok((Self { tokenizer, table, width: matrix.width }, fingerprint))
    }

    pub fn embed(&self, text: &str) -> Embedding {
        let tokens = self.tokenizer.tokenize(text);
        Embedding { vector: mean_of_rows(&self.table, self.width, &tokens), tokens }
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

    /// Hands over the bytes of each row, from the first.
    fn read_rows(&mut self, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.start))?;
        let mut row = vec![0; self.width * size_of::<f32>()];
        for _ in 0..self.rows {
            self.file.read_exact(&mut row)?;
            visit(&row);
        }
        Ok(())
    }
}
