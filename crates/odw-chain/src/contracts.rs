//! The templates, and where they live.
//!
//! Matching code is no proof of an honest contract: other init code could leave the same code behind with its storage
//! or its token approvals prepared. So every template is deployed through the standard CREATE2 deployer, and its
//! address, the same on every chain, proves the init code.

use alloy_primitives::{Address, B256, Bytes, address, keccak256};
use alloy_sol_types::{Revert, SolError, SolInterface};
pub use bindings::{CollarDealV2, IERC20, IERC1271, IPyth, IVerifierSpec, SwapDeal, TaskDeal};
use odw_protocol::terms::Template;
use serde_json::{Value, json};

use crate::{At, ChainError, Rpc, Transaction, Treasury};

#[allow(missing_docs, clippy::too_many_arguments, reason = "generated from the ABI; docs/contracts.md describes it")]
mod bindings {
    alloy_sol_types::sol!(
        #[derive(Debug, PartialEq, Eq)]
        CollarDealV2,
        "artifacts/CollarDealV2.json"
    );
    alloy_sol_types::sol!(
        #[derive(Debug, PartialEq, Eq)]
        SwapDeal,
        "artifacts/SwapDeal.json"
    );
    alloy_sol_types::sol!(
        #[derive(Debug, PartialEq, Eq)]
        TaskDeal,
        "artifacts/TaskDeal.json"
    );
    alloy_sol_types::sol! {
        interface IVerifierSpec {
            function parameters() view returns (string);
        }
        interface IERC20 {
            function approve(address spender, uint256 amount) returns (bool);
            function allowance(address owner, address spender) view returns (uint256);
            function balanceOf(address owner) view returns (uint256);
            function decimals() view returns (uint8);
        }
        interface IERC1271 {
            function isValidSignature(bytes32 digest, bytes signature) view returns (bytes32);
        }
        interface IPyth {
            function getUpdateFee(bytes[] update) view returns (uint256);
        }
    }
}

/// The CREATE2 deployer that nearly every EVM chain has. Its calldata is a salt, then init code.
pub const DEPLOYER: Address = address!("0x4e59b44847b379578588920cA78FbF26c0B4956C");

/// Every template.
pub const TEMPLATES: [Template; 4] =
    [Template::CollarDealV2, Template::CollarDeal, Template::SwapDeal, Template::TaskDeal];

/// The template of that name, in any letter case.
pub fn template_named(name: &str) -> Result<Template, ChainError> {
    let found = TEMPLATES.into_iter().find(|template| format!("{template:?}").eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| crate::invalid("a template is CollarDealV2, CollarDeal, SwapDeal or TaskDeal"))
}

/// A compiled contract.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    /// Its ABI.
    pub abi: Value,
    /// Its init code.
    pub bytecode: Bytes,
    /// The code that it leaves on the chain.
    pub deployed_bytecode: Bytes,
}

impl Artifact {
    fn parse(text: &str) -> Self {
        serde_json::from_str(text).expect("CI proves the artifacts against their source")
    }

    /// A template.
    pub fn of(template: Template) -> &'static Self {
        static ALL: std::sync::LazyLock<[Artifact; 4]> = std::sync::LazyLock::new(|| {
            [
                include_str!("../artifacts/CollarDealV2.json"),
                include_str!("../artifacts/CollarDeal.json"),
                include_str!("../artifacts/SwapDeal.json"),
                include_str!("../artifacts/TaskDeal.json"),
            ]
            .map(Artifact::parse)
        });
        &ALL[template as usize]
    }

    /// The spec of a verifier that runs an acceptance command.
    pub fn command_spec() -> Self {
        Self::parse(include_str!("../artifacts/CommandSpec.json"))
    }

    /// The practice chain's stand-ins for the deployer, a token and the oracle.
    pub fn practice() -> [Self; 3] {
        [
            include_str!("../artifacts/PracticeDeployer.json"),
            include_str!("../artifacts/PracticeToken.json"),
            include_str!("../artifacts/PracticeOracle.json"),
        ]
        .map(Self::parse)
    }

    /// Where it lives, given its constructor's arguments.
    pub fn address(&self, arguments: &[u8]) -> Address {
        DEPLOYER.create2_from_code(B256::ZERO, [&self.bytecode, arguments].concat())
    }

    /// The transaction that puts it there.
    pub fn deployment(&self, arguments: &[u8]) -> Transaction {
        Transaction {
            to: DEPLOYER,
            data: [B256::ZERO.as_slice(), &self.bytecode, arguments].concat().into(),
            value: Default::default(),
        }
    }
}

/// The constructor's arguments in a template's shared deployment.
pub fn default_arguments(template: Template) -> Vec<u8> {
    if template == Template::TaskDeal { Treasury::NOBODY.arguments() } else { Vec::new() }
}

/// The address of a template that serves many deals. A `CollarDeal` has one per deal.
pub fn shared_address(template: Template) -> Option<Address> {
    static ALL: std::sync::LazyLock<[Address; 4]> =
        std::sync::LazyLock::new(|| TEMPLATES.map(|t| Artifact::of(t).address(&default_arguments(t))));
    (template != Template::CollarDeal).then(|| ALL[template as usize])
}

/// What a carrier publishes of a template.
pub fn describe(template: Template) -> Value {
    let Artifact { abi, bytecode, deployed_bytecode } = Artifact::of(template);
    json!({
        "name": template, "address": shared_address(template), "deployer": DEPLOYER, "salt": B256::ZERO,
        "code_hash": (template != Template::TaskDeal).then(|| keccak256(deployed_bytecode)), "arguments": Bytes::from(default_arguments(template)),
        "init_code_hash": keccak256([bytecode.as_ref(), &default_arguments(template)].concat()), "abi": abi, "bytecode": bytecode,
    })
}

impl Rpc {
    /// Whether `address`, which was derived from the template, holds its code. A `TaskDeal`'s includes its arguments.
    pub async fn holds(&self, address: Address, template: Template, at: At) -> Result<bool, ChainError> {
        let (code, ours) = (self.code(address, at).await?, &Artifact::of(template).deployed_bytecode);
        Ok(if template == Template::TaskDeal { code.len() == ours.len() } else { code == *ours })
    }

    /// Refuses a chain on which no template can be deployed.
    pub async fn check_deployer(&self) -> Result<(), ChainError> {
        let is_missing = self.code(DEPLOYER, At::Latest).await?.is_empty();
        if is_missing {
            Err(crate::invalid(format!("this chain lacks the standard CREATE2 deployer, {DEPLOYER}")))
        } else {
            Ok(())
        }
    }
}

/// Revert data, for a person.
pub(crate) fn revert_reason(data: &[u8]) -> Option<String> {
    let ours = (CollarDealV2::CollarDealV2Errors::abi_decode(data).map(|error| format!("{error:?}")))
        .or_else(|_| SwapDeal::SwapDealErrors::abi_decode(data).map(|error| format!("{error:?}")))
        .or_else(|_| TaskDeal::TaskDealErrors::abi_decode(data).map(|error| format!("{error:?}")));
    let named = ours.ok().and_then(|debug| Some(debug.split_once('(')?.1.strip_suffix(')')?.to_owned()));
    named.or_else(|| Revert::abi_decode(data).ok().map(|revert| crate::quoted(&revert.reason)))
}
