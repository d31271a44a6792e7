use refit_protocol::{printable, shortened};
use serde::Deserialize;
use url::Url;

use crate::{Error, Variables};

/// Azure's own reach 4 KiB. A link may be stored in a status.
const LONGEST_LINK: usize = 16 << 10;

const ENVIRONMENT_FILE: &str = "AZURE_ENVIRONMENT_FILEPATH";

/// How Microsoft's Go programs describe a cloud of one's own.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EnvironmentFile {
    active_directory_endpoint: String,
    resource_manager_endpoint: String,
    token_audience: String,
}

/// Where tokens come from, and the only origin that they go to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cloud {
    pub(crate) authority: Url,
    pub(crate) resource_manager: Url,
    pub(crate) audience: String,
}

impl Cloud {
    /// `AzurePublicCloud`, `AzureUSGovernmentCloud` or `AzureChinaCloud`, in any case. The Azure CLI's
    /// names work too.
    pub fn named(name: &str) -> Result<Self, Error> {
        match name.to_ascii_lowercase().as_str() {
            "" | "azurepubliccloud" | "azurecloud" => {
                Self::custom("https://login.microsoftonline.com", "https://management.azure.com", None)
            }
            "azureusgovernmentcloud" | "azureusgovernment" => Self::custom(
                "https://login.microsoftonline.us",
                "https://management.usgovcloudapi.net",
                Some("https://management.core.usgovcloudapi.net"),
            ),
            "azurechinacloud" => {
                Self::custom("https://login.chinacloudapi.cn", "https://management.chinacloudapi.cn", None)
            }
            _ => Err(Error::Invalid(format!(
                "the cloud \"{}\" is unknown: use AzurePublicCloud, AzureUSGovernmentCloud or AzureChinaCloud, \
                 or set AZURE_AUTHORITY_HOST and AZURE_RESOURCE_MANAGER_ENDPOINT",
                printable(name)
            ))),
        }
    }

    /// The tokens' audience is `resource_manager` unless one is given.
    pub fn custom(authority: &str, resource_manager: &str, audience: Option<&str>) -> Result<Self, Error> {
        Ok(Self {
            authority: origin("the authority host", authority)?,
            resource_manager: origin("the Resource Manager endpoint", resource_manager)?,
            audience: audience.unwrap_or(resource_manager).trim_end_matches('/').to_owned(),
        })
    }

    /// The cloud in the file `AZURE_ENVIRONMENT_FILEPATH`, or the one that `AZURE_ENVIRONMENT` or `ARM_CLOUD`
    /// names, with the overrides of [`Self::resolve`].
    pub fn from_variables(variables: &Variables) -> Result<Self, Error> {
        let name = variables.get("AZURE_ENVIRONMENT").or(variables.get("ARM_CLOUD"));
        match variables.get(ENVIRONMENT_FILE) {
            Some(path) => Self::overridden(|| Self::from_file(path), variables),
            None => Self::resolve(name.unwrap_or_default(), variables),
        }
    }

    fn from_file(path: &str) -> Result<Self, Error> {
        let unusable =
            |cause: String| Error::Invalid(format!("cannot use {ENVIRONMENT_FILE} ({path}): {cause}"));
        let text = std::fs::read_to_string(path).map_err(|cause| unusable(cause.to_string()))?;
        let file: EnvironmentFile = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| unusable(cause.to_string()))?;
        Self::custom(
            &file.active_directory_endpoint,
            &file.resource_manager_endpoint,
            Some(&file.token_audience),
        )
    }

    /// A named cloud, in which `AZURE_AUTHORITY_HOST`, `AZURE_RESOURCE_MANAGER_ENDPOINT` and
    /// `AZURE_RESOURCE_MANAGER_AUDIENCE` each replace one address. With the first two, any name will do.
    pub fn resolve(name: &str, variables: &Variables) -> Result<Self, Error> {
        Self::overridden(|| Self::named(name), variables)
    }

    fn overridden(base: impl Fn() -> Result<Self, Error>, variables: &Variables) -> Result<Self, Error> {
        let audience = variables.get("AZURE_RESOURCE_MANAGER_AUDIENCE");
        match (variables.get("AZURE_AUTHORITY_HOST"), variables.get("AZURE_RESOURCE_MANAGER_ENDPOINT")) {
            (Some(authority), Some(endpoint)) => Self::custom(authority, endpoint, audience),
            (authority, endpoint) => {
                let named = base()?;
                Self::custom(
                    authority.unwrap_or(named.authority.as_str()),
                    endpoint.unwrap_or(named.resource_manager.as_str()),
                    audience.or(endpoint).or(Some(&named.audience)),
                )
            }
        }
    }

    /// The same cloud, with tokens for another service than ARM.
    pub fn with_audience(self, audience: &str) -> Self {
        Self { audience: audience.trim_end_matches('/').to_owned(), ..self }
    }

    pub fn resource_manager(&self) -> &Url {
        &self.resource_manager
    }

    /// The address of a path, in which every character stands for itself.
    pub(crate) fn url(&self, path: &str, api_version: &str) -> Url {
        let mut url = self.resource_manager.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.clear().extend(path.split('/').skip(1));
        }
        url.query_pairs_mut().append_pair("api-version", api_version);
        url
    }

    /// A link from a reply or a stored operation, if a token may go there.
    pub(crate) fn link(&self, link: &str) -> Result<Url, Error> {
        if link.len() > LONGEST_LINK {
            return Err(Error::Malformed(format!("a link is longer than {} KiB", LONGEST_LINK >> 10)));
        }
        let url =
            Url::parse(link).map_err(|cause| Error::Malformed(format!("a link is not a URL: {cause}")))?;
        let (found, allowed) = (url.origin(), self.resource_manager.origin());
        if found == allowed && url.scheme() == "https" && !has_user(&url) {
            return Ok(url);
        }
        let found = shortened(&found.ascii_serialization(), 300);
        Err(Error::ForeignLink { found, allowed: allowed.ascii_serialization() })
    }
}

fn has_user(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

fn origin(what: &str, text: &str) -> Result<Url, Error> {
    let bare = |url: &Url| url.scheme() == "https" && url.path() == "/" && url.query().is_none();
    // The text is not quoted, because it may hold a password.
    let url = Url::parse(text).ok().filter(|url| bare(url) && !has_user(url));
    url.ok_or_else(|| Error::Invalid(format!("{what} must have the form https://HOST or https://HOST:PORT")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(variables: &[(&str, &str)]) -> Result<String, Error> {
        let cloud = Cloud::from_variables(&variables.iter().copied().collect())?;
        Ok(format!("{} {} {}", cloud.authority, cloud.resource_manager, cloud.audience))
    }

    #[test]
    fn each_cloud_has_its_addresses() {
        assert_eq!(
            addresses(&[]).unwrap(),
            "https://login.microsoftonline.com/ https://management.azure.com/ https://management.azure.com"
        );
        assert_eq!(
            addresses(&[("ARM_CLOUD", "AZUREUSGOVERNMENTCLOUD")]).unwrap(),
            "https://login.microsoftonline.us/ https://management.usgovcloudapi.net/ \
             https://management.core.usgovcloudapi.net"
        );
        assert_eq!(
            addresses(&[
                ("AZURE_ENVIRONMENT", "AzureChinaCloud"),
                ("AZURE_AUTHORITY_HOST", "https://a.test/")
            ])
            .unwrap(),
            "https://a.test/ https://management.chinacloudapi.cn/ https://management.chinacloudapi.cn"
        );
    }

    #[test]
    fn an_unknown_cloud_needs_both_addresses() {
        let variables = [
            ("ARM_CLOUD", "AzureStackCloud"),
            ("AZURE_RESOURCE_MANAGER_ENDPOINT", "https://arm.test:8443"),
            ("AZURE_AUTHORITY_HOST", "https://a.test"),
        ];
        assert_eq!(
            addresses(&variables).unwrap(),
            "https://a.test/ https://arm.test:8443/ https://arm.test:8443"
        );
        assert!(addresses(&variables[..2]).unwrap_err().to_string().contains("AZURE_AUTHORITY_HOST"));
    }

    #[test]
    fn a_file_describes_a_cloud_and_one_that_is_unusable_never_means_the_public_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let variables = [(ENVIRONMENT_FILE, file.path().to_str().unwrap())];
        assert!(addresses(&variables).unwrap_err().to_string().contains(ENVIRONMENT_FILE));
        let text = "\u{feff}{\"name\": \"Own\", \"activeDirectoryEndpoint\": \"https://a.test/\",\r\n\
            \"resourceManagerEndpoint\": \"https://arm.test/\", \"tokenAudience\": \"https://core.test/\"}";
        std::fs::write(&file, text).unwrap();
        assert_eq!(addresses(&variables).unwrap(), "https://a.test/ https://arm.test/ https://core.test");
    }

    #[test]
    fn an_endpoint_is_an_https_origin() {
        for endpoint in ["http://arm.test", "arm.test", "https://arm.test/v1", "https://u:hunter2@arm.test"] {
            let error = addresses(&[("AZURE_RESOURCE_MANAGER_ENDPOINT", endpoint)]).unwrap_err();
            assert!(!error.to_string().contains("hunter2"));
        }
    }

    #[test]
    fn only_links_to_the_same_origin_are_followed() {
        let cloud = Cloud::custom("https://a.test", "https://arm.test", None).unwrap();
        assert_eq!(
            cloud.link("https://ARM.test:443/x?s=a%2Fb").unwrap().as_str(),
            "https://arm.test/x?s=a%2Fb"
        );
        for link in [
            "http://arm.test/x",
            "https://arm.test:444/x",
            "https://arm.test.example.test/x",
            "https://arm.test@example.test/x",
            "https://user@arm.test/x",
            "blob:https://arm.test/x",
            "/x",
        ] {
            assert!(cloud.link(link).is_err(), "{link}");
        }
    }

    #[test]
    fn a_name_stays_text_in_a_url() {
        let url =
            Cloud::custom("https://a.test", "https://arm.test", None).unwrap().url("/a/%2e%2e?x#y", "1");
        assert_eq!(url.as_str(), "https://arm.test/a/%252e%252e%3Fx%23y?api-version=1");
    }
}
