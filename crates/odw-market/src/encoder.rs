//! Sentences as unit vectors, by all-MiniLM-L6-v2 in this process.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::BertModel;
use tokenizers::{Tokenizer, TruncationParams};

use crate::{MarketError, model::Files};

/// The model was trained on no more.
const TEXT_MAX_TOKENS: usize = 256;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Encoder {
    tokenizer: Tokenizer,
    model: BertModel,
}

fn failed(error: Failure) -> MarketError {
    MarketError::Setup(format!("the search model does not run: {error}"))
}

impl Encoder {
    pub fn load([config, tokenizer, weights]: &Files) -> Result<Self, MarketError> {
        let text = |bytes| std::str::from_utf8(bytes).map(odw_protocol::text::without_bom);
        let load = || -> Result<Self, Failure> {
            let mut tokenizer = Tokenizer::from_bytes(text(tokenizer)?)?;
            let truncation = TruncationParams { max_length: TEXT_MAX_TOKENS, ..TruncationParams::default() };
            tokenizer.with_padding(None).with_truncation(Some(truncation))?;
            let weights = VarBuilder::from_slice_safetensors(weights, DType::F32, &Device::Cpu)?;
            Ok(Self { tokenizer, model: BertModel::load(weights, &serde_json::from_str(text(config)?)?)? })
        };
        load().map_err(failed)
    }

    /// The mean of the tokens' vectors, scaled to length one.
    pub fn encode(&self, text: &str) -> Result<Vec<f32>, MarketError> {
        let run = || -> Result<Vec<f32>, Failure> {
            let ids = Tensor::new(self.tokenizer.encode(text, true)?.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
            let mean = self.model.forward(&ids, &ids.zeros_like()?, None)?.squeeze(0)?.mean(0)?;
            Ok(mean.broadcast_div(&mean.sqr()?.sum_all()?.sqrt()?)?.to_vec1()?)
        };
        run().map_err(failed)
    }
}
