//! Fetching Cora, Citeseer and Pubmed into the cache.
//!
//! Invariant: a part is used only if it has its known digest, whether it was fetched now or put there before.

use super::arrays::planetoid::PARTS;
use super::dataset::Dataset;
use super::reader::Reader;
use crate::base::files::{cache_folder, write_atomically};
use crate::base::{Error, ErrorKind, Result, nearest};
use sha2::Digest;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const ORIGIN: &str =
    "https://raw.githubusercontent.com/kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data";
const MOST_BYTES: u64 = 1 << 25;

/// Each set's digests, in the order of [`PARTS`]: SHA-256 or, where it has 40 digits, git's blob id.
const SETS: [(&str, [&str; 8]); 3] = [
    (
        "cora",
        [
            "23cfa55d91c6f624233f5eb7b6e3f141f1bd2b2ae39608a63cf5d084bb27baab",
            "94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
            "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
            "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
            "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
            "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
            "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
            "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
        ],
    ),
    (
        "citeseer",
        [
            "d20de19150741e555de0ed037195630fc194114ebc7fd72ced62810148aa22f6",
            "8ba87e515d8e3ee3cf52f6d2c5b86aa73f11ecad825a808455209ec26cd54924",
            "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
            "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
            "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
            "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
            "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
            "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
        ],
    ),
    (
        "pubmed",
        [
            "fbe9cb5c47200d1b7769a26e579be3b7130b556831f9d850e77c4c74f2599b33",
            "e6c807633307a07ed659249006536a147c7999c797f11a2560752990181b41b3",
            "3b86bccf08111c37c632a9dd8ab63db25ea76361",
            "0c37bbe3b5014ec365e9d393cf4791925e5ed94fb194305d74f064a8d7b50f0e",
            "4eb5f5d0f30f26497eb0ac6ac9719d09c67e284f1ed0385c93f3ef27a671da3d",
            "ee2e0d4819d9fbcc403689c3bf2e49face401b605932f093bc58ab6461130fdd",
            "5b89f0036ca22909471f1e6558eb42fa06e0c730a577bde5b058b40638f81dc9",
            "b101d421688bbaecbd82e8a18f1e282378d6830f3a37666f28ebc47f844341b5",
        ],
    ),
];

impl Reader {
    /// Reads `cora`, `citeseer` or `pubmed` from the cache, after downloading the parts that it lacks.
    ///
    /// The cache is `SUNSTAR_CACHE`, or else `sunstar` in the user's cache folder. `SUNSTAR_MIRROR` replaces the
    /// address of the folder that the parts come from.
    pub fn download(&self, name: &str) -> Result<Dataset> {
        let Some((name, digests)) = SETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
            let help = nearest(name, SETS.map(|(name, _)| name));
            return Err(Error::input(format!("no data set called {name:?} can be downloaded")).help(help));
        };
        let homeless = || Error::new(ErrorKind::Io, "there is no cache folder").help("name one in SUNSTAR_CACHE");
        let folder = cache_folder().ok_or_else(homeless)?.join("planetoid");
        let origin = std::env::var("SUNSTAR_MIRROR").ok().filter(|mirror| !mirror.is_empty());
        let origin = origin.as_deref().unwrap_or(ORIGIN).trim_end_matches('/');
        for (part, digest) in PARTS.iter().zip(digests) {
            let file = format!("ind.{name}.{part}");
            let (path, address) = (folder.join(&file), format!("{origin}/{file}"));
            let cached = std::fs::read(&path).ok();
            if cached.as_ref().is_some_and(|bytes| has_digest(bytes, digest)) {
                continue;
            }
            let bytes = self.fetch(&address, &path, digest).map_err(|cause| {
                let state = if cached.is_some() { "has the wrong checksum" } else { "is missing" };
                let message = format!("{} {state}, and {address} cannot be downloaded: {cause}", path.display());
                let help = format!("put the files ind.{name}.{{{}}} in {}", PARTS.join(","), folder.display());
                Error::new(ErrorKind::Io, message).help(help)
            })?;
            std::fs::create_dir_all(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
            write_atomically(&path, |out| out.write_all(&bytes))?;
        }
        self.open(folder.join(format!("ind.{name}")))
    }

    fn fetch(&self, address: &str, path: &Path, digest: &str) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        // Naming the provider keeps us from installing one for the whole process.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum ciphers, which public files of known digest do not need"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ureq::Agent::config_builder()
            .tls_config(ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build())
            .timeout_resolve(Some(Duration::from_secs(15)))
            .timeout_connect(Some(Duration::from_secs(15)))
            .timeout_recv_response(Some(Duration::from_secs(30)))
            .timeout_global(Some(Duration::from_secs(600)));
        let body = config.build().new_agent().get(address).call()?.into_body();
        let size = body.content_length().unwrap_or(0);
        let (mut content, mut bytes) = (body.into_reader().take(MOST_BYTES), Vec::new());
        while content.by_ref().take(1 << 18).read_to_end(&mut bytes)? > 0 {
            let done = bytes.len() as u64;
            self.progress.iter().for_each(|progress| progress(path, done, size.max(done)));
        }
        if has_digest(&bytes, digest) { Ok(bytes) } else { Err("what came has the wrong checksum".into()) }
    }
}

fn has_digest(bytes: &[u8], expected: &str) -> bool {
    let digest = match expected.len() {
        40 => sha1::Sha1::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize().to_vec(),
        _ => sha2::Sha256::digest(bytes).to_vec(),
    };
    digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>() == expected
}

#[cfg(test)]
mod tests {
    use super::has_digest;

    #[test]
    fn digests_are_those_of_git_and_sha256sum() {
        for digest in [
            "52fdfdda11196ca0b9d4293c1903c2e6e58cf517",
            "fd9d63f006fed497d836138b7a738ac4ac66f5609373f915c9db0f1ee148d339",
        ] {
            assert!(has_digest(b"graph\n", digest));
            assert!(!has_digest(b"graph", digest));
        }
    }
}
