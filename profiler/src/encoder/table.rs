//! The static encoder: the mean of a BERT model's input word embeddings.

use super::{Embedding, Fetch, LoadError, wordpiece::WordPiece};
use crate::vector::mean_of_rows;
use safetensors::{Dtype, tensor::Metadata};
use sha2::{Digest, Sha256};
use std::{
    fs::{self, File},
    io::{BufReader, Read, Seek, SeekFrom},
};

const TENSOR: &str = "embeddings.word_embeddings.weight";

pub(super) struct TableEncoder {
    tokenizer: WordPiece,
    /// A row for each token, with the largest magnitude of all scaled to 127.
    table: Vec<i8>,
    width: usize,
}

impl TableEncoder {
    /// Reads the file a row at a time, since it is eight times the size of the table.
    pub fn load(source: &str, fetch: Fetch) -> Result<(Self, String), LoadError> {
        let vocabulary = fs::read(fetch(source, "tokenizer.json")?)?;
        let tokenizer = WordPiece::parse(&vocabulary)?;
        let mut file = BufReader::with_capacity(1 << 16, File::open(fetch(source, "model.safetensors")?)?);
        let (start, rows, width) = locate(&mut file)?;
        if tokenizer.largest_id() as usize >= rows {
            return Err("the vocabulary is larger than the table of embeddings".into());
        }
        let mut each_row = |visit: &mut dyn FnMut(&[u8])| {
            file.seek(SeekFrom::Start(start))?;
            let mut row = vec![0; width * 4];
            (0..rows).try_for_each(|_| file.read_exact(&mut row).map(|()| visit(&row)))
        };
        let (mut hash, mut largest) = (Sha256::new_with_prefix(&vocabulary), f32::MIN_POSITIVE);
        each_row(&mut |row| {
            hash.update(row);
            largest = floats(row).fold(largest, |largest, value| largest.max(value.abs()));
        })?;
        let mut table = Vec::with_capacity(rows * width);
        each_row(&mut |row| table.extend(floats(row).map(|value| (value / largest * 127.0).round() as i8)))?;
        Ok((Self { tokenizer, table, width }, hex::encode(hash.finalize())))
    }

    pub fn embed(&self, text: &str) -> Embedding {
        let tokens = self.tokenizer.tokenize(text);
        Embedding { vector: mean_of_rows(&self.table, self.width, &tokens), tokens }
    }
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes)
}

/// Where the embeddings start in a safetensors file, and their shape.
fn locate(file: &mut BufReader<File>) -> Result<(u64, usize, usize), LoadError> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let header: Metadata = serde_json::from_reader(file.by_ref().take(length))?;
    let tensor = header.info(TENSOR).or_else(|| header.info(&format!("bert.{TENSOR}")));
    let tensor = tensor.ok_or_else(|| format!("model.safetensors has no {TENSOR}"))?;
    if file.get_ref().metadata()?.len() < 8 + length + tensor.data_offsets.1 as u64 {
        return Err("model.safetensors is cut short".into());
    }
    match (tensor.dtype, tensor.shape.as_slice()) {
        (Dtype::F32, &[rows, width]) if width > 0 => Ok((8 + length + tensor.data_offsets.0 as u64, rows, width)),
        _ => Err(format!("{TENSOR} is not a matrix of 32-bit floats").into()),
    }
}
