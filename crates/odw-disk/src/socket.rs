//! Unix sockets that only their owner can reach.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        net::UnixListener,
    },
    path::{Path, PathBuf},
};

use crate::{DiskError, create_private_dir};

/// The shortest limit on a socket's path among the systems that we run on.
const PATH_MAX_BYTES: usize = 103;

/// Where a folder's socket of this name is: in the folder, unless that path is too long for a socket.
pub fn socket_path(folder: &Path, name: &str) -> Result<PathBuf, DiskError> {
    let path = std::path::absolute(folder.join(name)).map_err(|error| DiskError::at(folder, error))?;
    if path.as_os_str().len() <= PATH_MAX_BYTES {
        return Ok(path);
    }
    let identity = |path: &Path| fs::symlink_metadata(path).map_err(|error| DiskError::at(path, error));
    let owner = identity(&folder.join("."))?;
    let shared = PathBuf::from(format!("/tmp/odw-{}", owner.uid()));
    create_private_dir(&shared)?;
    let found = identity(&shared)?;
    if !found.is_dir() || found.uid() != owner.uid() || found.mode() & 0o077 != 0 {
        return Err(DiskError::at(shared, "it is not this user's private folder; use a folder with a shorter path"));
    }
    Ok(shared.join(format!("{}-{}-{name}", owner.dev(), owner.ino())))
}

/// Listens there, without blocking. The caller holds the folder's lock, so a socket file that it finds is dead.
pub fn listen_privately(folder: &Path, name: &str) -> Result<(UnixListener, PathBuf), DiskError> {
    let path = socket_path(folder, name)?;
    let _ = fs::remove_file(&path);
    let listen = || {
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    Ok((listen().map_err(|error| DiskError::at(&path, error))?, path))
}
