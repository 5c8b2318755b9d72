//! Settling on chain: what the operator allows, the wallet, and the keeper that sees each deal through.

mod allowed;
mod by_hand;
pub(crate) mod keeper;
mod plan;
pub(crate) mod products;
mod survey;
mod task_act;
mod task_plan;
mod wallet;

pub(crate) use allowed::underlying_of;
pub use allowed::{AllowedToken, ChainSettings};
pub use keeper::{Errand, Report};
pub use products::required;
pub use survey::{Balances, Need};
pub use wallet::LinkedWallet;
pub(crate) use wallet::{KEYSTORE_FILE, PASSWORD_FILE};
