//! Learns from the kernel which files of a source a command has opened, by whatever program.

use std::{
    collections::{BTreeSet, HashMap},
    mem::MaybeUninit,
    os::fd::OwnedFd,
    path::Path,
};

use kernelyard_sources::Manifest;
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

pub(super) struct SourceWatch {
    events: OwnedFd,
    /// The path of each folder, by the id of its watch.
    folders: HashMap<i32, String>,
}

impl SourceWatch {
    /// Watches a copy of `manifest`. Returns None if the kernel allows too few watches.
    pub(super) fn start(copy: &Path, manifest: &Manifest) -> Option<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let changes = WatchFlags::MODIFY
            | WatchFlags::ATTRIB
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVE_SELF;
        let watch = |folder: &str| {
            let id = inotify::add_watch(&events, copy.join(folder), changes | WatchFlags::OPEN);
            Some((id.ok()?, folder.to_owned()))
        };
        let folders = manifest.folders().into_iter().map(watch).collect::<Option<_>>()?;
        Some(Self { events, folders })
    }

    /// Returns the files that were opened. Returns None if the source was changed, or if the
    /// kernel has dropped some events.
    pub(super) fn opened(self) -> Option<BTreeSet<String>> {
        let (mut buffer, mut files) = ([MaybeUninit::uninit(); 1 << 14], BTreeSet::new());
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        loop {
            let event = match reader.next() {
                // A sandbox that hides its file accesses from the kernel reports none at all.
                Err(Errno::AGAIN) => return Some(files).filter(|files| !files.is_empty()),
                event => event.ok()?,
            };
            if event.events() == ReadFlags::OPEN {
                let folder = Path::new(self.folders.get(&event.wd())?);
                files.insert(folder.join(event.file_name()?.to_str().ok()?).to_str()?.to_owned());
            } else if event.events() != ReadFlags::OPEN | ReadFlags::ISDIR {
                return None;
            }
        }
    }
}
