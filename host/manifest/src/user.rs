//! Who `user` or `--user` names, by the program's own /etc/passwd and /etc/group.
//!
//! The C library cannot be asked: with `--rootfs` those are not the host's files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The most that is read of a table. An image can make one as large as it likes.
const MAX_TABLE: u64 = 16 << 20;

/// The start of a table such as /etc/passwd, if the host's `file` is a regular one that can be read.
pub fn read_table(file: &Path) -> Option<Vec<u8>> {
    let (file, mut bytes) = (file.is_file().then(|| File::open(file))?.ok()?, Vec::new());
    file.take(MAX_TABLE).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// A user or group that has no record.
#[derive(Debug, thiserror::Error)]
#[error("{name:?} is not in the program's {file}")]
pub struct UnknownName {
    name: String,
    file: &'static str,
}

/// A user to run as.
#[derive(Debug, PartialEq, Eq)]
pub struct User {
    /// The user's number.
    pub uid: u32,
    /// The main group.
    pub gid: u32,
    /// Every group, the main one first.
    pub groups: Vec<u32>,
    /// The home folder, if the user has a record.
    pub home: Option<String>,
}

fn records(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.trim_start_matches('\u{feff}')
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .filter(|it| it.len() >= 4)
}

/// The record with this name or number.
fn find<'a>(file: &'a str, key: &str) -> Option<Vec<&'a str>> {
    records(file).find(|record| record[0] == key).or_else(|| records(file).find(|record| record[2] == key))
}

/// Linux keeps -1 to mean no id.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

impl User {
    /// Looks up `USER[:GROUP]`. A number needs no record, and then stands for the group too.
    pub fn look_up(text: &str, users: &str, groups: &str) -> Result<Self, UnknownName> {
        let (name, group) = text.split_once(':').map_or((text, None), |(name, group)| (name, Some(group)));
        let unknown = |name: &str, file| UnknownName { name: name.into(), file };
        let record = find(users, name);
        let uid = id(record.as_ref().map_or(name, |record| record[2])).ok_or_else(|| unknown(name, "/etc/passwd"))?;
        let gid = match group {
            Some(name) => {
                id(find(groups, name).map_or(name, |record| record[2])).ok_or_else(|| unknown(name, "/etc/group"))?
            }
            None => record.as_ref().and_then(|record| id(record[3])).unwrap_or(uid),
        };
        let login = record.as_ref().filter(|_| group.is_none()).map(|record| record[0]);
        let joined = records(groups).filter(|group| group[3].split(',').any(|member| Some(member) == login));
        let groups = [gid].into_iter().chain(joined.filter_map(|group| id(group[2])).filter(|&id| id != gid)).collect();
        Ok(Self { uid, gid, groups, home: record.and_then(|record| record.get(5).map(|&home| home.into())) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USERS: &str = "\u{feff}root:x:0:0::/root:/bin/sh\r\n\r\nzoé:x:70:71:Zoé:/srv/my db:/bin/sh\r\nbroken\n";
    const GROUPS: &str = "db:x:71:zoé\r\nssl:x:80:other,zoé\r\nstaff:x:50:\r\n";

    fn look_up(text: &str) -> Option<(u32, Vec<u32>, Option<String>)> {
        User::look_up(text, USERS, GROUPS).ok().map(|user| (user.uid, user.groups, user.home))
    }

    #[test]
    fn names_and_numbers_find_the_same_record() {
        assert_eq!(look_up("root"), Some((0, vec![0], Some("/root".into()))));
        assert_eq!(look_up("zoé"), Some((70, vec![71, 80], Some("/srv/my db".into()))));
        assert_eq!(look_up("70"), look_up("zoé"));
    }

    #[test]
    fn a_group_that_is_named_is_the_only_one() {
        assert_eq!(look_up("zoé:staff").unwrap().1, [50]);
        assert_eq!(look_up("1234:99"), Some((1234, vec![99], None)));
        assert_eq!(look_up("1234"), Some((1234, vec![1234], None)));
    }

    #[test]
    fn unknown_names_are_refused() {
        assert_eq!(["nobody", "root:nogroup", "", "root:", "-1", "4294967295"].map(look_up), [const { None }; 6]);
    }
}
