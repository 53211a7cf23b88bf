//! File locks, which hold between processes and end with their holder, however it dies.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

/// Held until dropped. The file is removed with it.
#[derive(Debug)]
pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// Returns `None` if the lock is taken, be it by this process.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        loop {
            let file = File::options().append(true).create(true).open(path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                other => other?,
            }
            // A file that its last holder has just removed locks nothing.
            if file.metadata()?.nlink() > 0 {
                return Ok(Some(Self { path: path.to_owned(), _file: file }));
            }
        }
    }

    /// Polls, since a thread that blocked on the lock could not be cancelled.
    pub async fn take(path: &Path) -> io::Result<Self> {
        loop {
            if let Some(lock) = Self::try_take(path)? {
                return Ok(lock);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A file that stays behind is taken like a new one.
        let _ = fs::remove_file(&self.path);
    }
}
