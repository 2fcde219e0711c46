//! The devices of the simulated system. Their ids count single IPUs, then pairs, fours and so on.

use std::ops::Range;

use crate::base::error::{Result, rejected};
use crate::base::text;

const MIN_SYSTEM_IPU_COUNT: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub id: usize,
    pub ipus: Range<usize>,
}

/// All devices of one size.
struct DeviceGroup {
    ipus_per_device: usize,
    ids: Range<usize>,
}

impl DeviceGroup {
    fn describe(&self) -> String {
        let size = text::format_count(self.ipus_per_device, "IPU");
        if self.ids.len() == 1 {
            format!("{} ({size})", self.ids.start)
        } else {
            format!("{}–{} ({size})", self.ids.start, self.ids.end - 1)
        }
    }
}

/// Lists the groups in ascending size. `system_ipu_count` is a power of two.
fn list_device_groups(system_ipu_count: usize) -> Vec<DeviceGroup> {
    let mut groups = Vec::new();
    let mut first_id = 0;
    for exponent in 0..=system_ipu_count.ilog2() {
        let ipus_per_device = 1 << exponent;
        let device_count = system_ipu_count / ipus_per_device;
        groups.push(DeviceGroup {
            ipus_per_device,
            ids: first_id..first_id + device_count,
        });
        first_id += device_count;
    }
    groups
}

fn find_device(groups: &[DeviceGroup], id: usize) -> Option<Device> {
    let group = groups.iter().find(|group| group.ids.contains(&id))?;
    let first_ipu = (id - group.ids.start) * group.ipus_per_device;
    Some(Device {
        id,
        ipus: first_ipu..first_ipu + group.ipus_per_device,
    })
}

impl Device {
    /// Returns the requested device, or else the first with at least `ipu_count` IPUs.
    pub fn attach(ipu_count: usize, requested_id: Option<usize>) -> Result<Self> {
        let system_ipu_count = ipu_count.next_power_of_two().max(MIN_SYSTEM_IPU_COUNT);
        let groups = list_device_groups(system_ipu_count);
        let too_small_count = groups.partition_point(|group| group.ipus_per_device < ipu_count);
        let suitable_groups = &groups[too_small_count..];
        let id = requested_id.unwrap_or(suitable_groups[0].ids.start);
        let problem = match find_device(&groups, id) {
            Some(device) if device.ipus.len() >= ipu_count => return Ok(device),
            Some(device) => format!(
                "device {id} has {}, and the bundle needs {ipu_count}",
                text::format_count(device.ipus.len(), "IPU")
            ),
            None => format!(
                "there is no device {id} in the simulated system of {system_ipu_count} IPUs"
            ),
        };
        let alternatives = text::join(suitable_groups.iter().map(DeviceGroup::describe), ", ");
        Err(rejected!(
            "{problem}. The devices that fit are {alternatives}"
        ))
    }

    pub fn describe(&self) -> String {
        let first_ipu = self.ipus.start;
        let last_ipu = self.ipus.end - 1;
        if first_ipu == last_ipu {
            format!("device {} (IPU {first_ipu})", self.id)
        } else {
            format!("device {} (IPUs {first_ipu}–{last_ipu})", self.id)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_device_is_the_first_with_enough_ipus() {
        for (ipu_count, expected_id) in [(1, 0), (2, 16), (3, 24), (8, 28), (16, 30), (17, 62)] {
            assert_eq!(Device::attach(ipu_count, None).unwrap().id, expected_id);
        }
    }

    #[test]
    fn requested_device_must_exist_and_have_enough_ipus() {
        assert_eq!(Device::attach(2, Some(25)).unwrap().ipus, 4..8);
        let message = Device::attach(4, Some(16)).unwrap_err().to_string();
        assert!(message.ends_with("24–27 (4 IPUs), 28–29 (8 IPUs), 30 (16 IPUs)"));
        assert!(Device::attach(1, Some(31)).is_err());
    }
}
